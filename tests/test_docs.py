"""The docs' snippets run, and their links lead somewhere."""

import collections
import importlib
import itertools
import re
import shlex
import sys

import pytest

import jaxrl
import jaxrl.cli.offline
from jaxrl import cli
from jaxrl.agents import make_agent
from jaxrl.studies.study import load_study
from tests.support import ROOT, train

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\(([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def snippet(page):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text())
    return code


def test_the_jax_environment_trains_with_the_interventions(tmp_path, monkeypatch):
    (tmp_path / "point.py").write_text(snippet("training"))
    (tmp_path / "config.py").write_text(snippet("plasticity"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    changes = jaxrl.read_config("config.py") | {"env_name": "point:Point", "max_steps": 100}
    results = train(tmp_path / "out", **changes)
    assert results.curves("l2_init/distance")[1].shape == (2, 2)
    assert results.curves("length")[1].tolist() == [[50], [50]]


def test_the_custom_loss_passes_the_common_suite():
    exec(snippet("extending"), {})


def test_the_study_expands(tmp_path):
    (tmp_path / "study.py").write_text(snippet("studies"))
    assert len(load_study(tmp_path / "study.py", {}).points) == 2 * 3 * 8


def test_the_api_page_lists_exactly_what_is_public():
    listed = collections.defaultdict(set)
    for module, names in re.findall(
        r"\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text()
    ):
        listed[module] |= set(re.findall(r"\w+", names))
    sources = (path for path in (ROOT / "jaxrl").glob("*") if path.name != "__pycache__")
    texts = {x: (x / "__init__.py" if x.is_dir() else x).read_text() for x in sources}
    public = {f"jaxrl.{x.stem}".removesuffix(".__init__") for x in texts if "__all__" in texts[x]}
    assert listed.keys() == public
    for name, names in listed.items():
        module = importlib.import_module(name)
        assert names == set(module.__all__), name
        assert all(getattr(module, x) is not None for x in names)


def commands():
    """Each of the pages' commands that trains, as its kind and its arguments."""
    kinds = {"python train_parallel.py": "train", "python train_offline.py": "offline"}
    kinds |= {f"jaxrl {x}": x for x in ("train", "offline", "study", "regress")}
    for page in PAGES:
        blocks = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", page.read_text())).replace("\\\n", "")
        for line, (start, kind) in itertools.product(blocks.splitlines(), kinds.items()):
            if line.strip().startswith(start) and not re.search("--status|--compare", line):
                words = (
                    line.strip()
                    .removeprefix(start)
                    .replace("<algo>", "cql")
                    .replace("$algo", "maml")
                )
                yield kind, shlex.split(words.replace("<updates>", "1"), comments=True)


def test_every_training_command_has_flags_and_hyperparameters_that_exist(monkeypatch):
    configs = []
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("jaxrl.cli.train.run", lambda config: configs.append(config) or 0)
    monkeypatch.setattr("jaxrl.cli.offline.run", cli.train.run)
    monkeypatch.setattr(
        "jaxrl.studies.running.launch_study",
        lambda study: configs.extend(x.config for x in study.points) or [],
    )
    every = [(kind, words) for kind, words in commands() if "examples/four_rooms.py" not in words]
    assert len(every) > 20
    for kind, words in every:
        assert cli.main([kind, *words]) == 0, words
    for algo, hyperparameters, _ in configs:
        make_agent(algo, hyperparameters)
