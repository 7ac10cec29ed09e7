"""Follows docs/tutorial.md from top to bottom, with smaller networks and fewer steps."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from jaxrl import cli
from tests.support import ROOT, assert_same_outcome, saved_step

SMALLER = {
    "(64, 64)": "(8,)",
    '"batch_size": 64': '"batch_size": 8',
    '"num_seeds": 3': '"num_seeds": 2, "vmap_width": 2, "eval_episodes": 1',
    "sleep 0.1": "sleep 0.01",
}
# Each block of code, with the name of its file if the text before it says "Save ... as `name`:".
BLOCK = re.compile(r"(?s)(?:as `([\w.]+)`:\n\n)?```(python|sh)\n(.*?)```")


def shrunk_page():
    page = (ROOT / "docs/tutorial.md").read_text()
    for large, small in SMALLER.items():
        assert large in page
        page = page.replace(large, small)
    return re.sub(r"\b\d000\b", lambda steps: str(int(steps[0]) // 4), page)


def run_in_a_shell(script):
    Path("bin").mkdir(exist_ok=True)
    Path("bin/jaxrl").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m jaxrl "$@"\n')
    Path("bin/jaxrl").chmod(0o755)
    paths = {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    subprocess.run(["bash", "-e", "-c", script], env=os.environ | paths, check=True, timeout=400)


def run_in_this_process(script):
    """Spares each command the seconds that a new process takes to import and compile."""
    for line in script.splitlines():
        program, *words = shlex.split(line)
        assert program == "jaxrl"
        assert cli.main([*words, "--workers=0"] if words[0] == "train" else words) == 0, line


def test_a_newcomer_can_follow_the_tutorial(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    installation, *blocks = BLOCK.findall(shrunk_page())
    assert installation[2].startswith("make install")
    for name, language, code in blocks:
        if language == "python":
            Path(name).write_text(code)
        elif "&" in code:
            run_in_a_shell(code)
        else:
            run_in_this_process(code)
        if "kill -9" in code:
            assert 500 <= saved_step("runs/killed", 42) < 2000

    output = "".join(capfd.readouterr())
    assert "Resuming seed" in output
    assert "identical\n" in output
    assert_same_outcome(Path("runs/sac"), Path("runs/killed"), seeds=(42, 43))

    assert Path("report/curves.png").exists()
    assert "outliers" in Path("report/curves.csv").read_text()
    returns = json.loads(Path("report/report.json").read_text())
    assert returns["sac"]["mean"] != returns["huber"]["mean"]

    study = json.loads(Path("runs/sweep/report/report.json").read_text())
    assert [(method["step"], method["runs"]) for method in study.values()] == [(1000, 2)] * 4
    assert len({method["mean"] for method in study.values()}) == 4
