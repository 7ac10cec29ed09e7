"""The docs' snippets run, their links lead somewhere, and the generated pages are current."""

import importlib
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import h5py
import pytest

import jaxrl
import jaxrl.cli.offline
from docs import generate
from jaxrl import cli
from jaxrl.agents import make_agent
from jaxrl.config.changed_defaults import CHANGES
from jaxrl.studies.study import load_study
from jaxrl.testing import check_functions
from tests import jax_toys
from tests.analysis.results import write_plasticity_results, write_trained
from tests.support import ROOT, TINY, random_columns, train

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
STUDY = "resets_study_small"


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links_in(page):
    return re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))


def anchors_in(page):
    """Returns the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    broken = []
    for link in links_in(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links_in(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@pytest.mark.parametrize("name", generate.PAGES)
def test_the_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == generate.PAGES[name](), "Run `make docs`."


def snippet(page, containing=""):
    """Returns the page's one block of Python that contains this text."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text())
    (code,) = (block for block in blocks if containing in block)
    return code


@pytest.mark.slow
def test_the_jax_environment_trains_with_the_interventions(tmp_path, monkeypatch):
    (tmp_path / "point.py").write_text(snippet("environments", "class Point"))
    (tmp_path / "config.py").write_text(snippet("plasticity", "def get_config"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    changes = jaxrl.read_config("config.py") | {"env_name": "point:Point", "max_steps": 100}
    results = train(tmp_path / "out", **changes)
    assert results.curves("l2_init/distance")[1].shape == (2, 2)
    assert results.curves("length")[1].tolist() == [[50], [50]]


@pytest.mark.slow
def test_the_custom_loss_passes_the_common_suite():
    exec(snippet("extending", "check_agent("), {})


@pytest.mark.slow
def test_the_changed_loss_of_xqc_updates():
    exec(snippet("extending", "class AgreeingXQC"), names := {})
    small = {"hidden_dims": (8,), "critic_network": {"hidden_dims": (8,)}}
    check_functions(names["AgreeingXQC"].from_config(small, "xqc"))


@pytest.mark.parametrize(("page", "points"), [("studies", 2 * 3 * 8), ("branching", 2 * (1 + 5))])
def test_the_study_expands(tmp_path, page, points):
    (tmp_path / "study.py").write_text(snippet(page))
    assert len(load_study(tmp_path / "study.py", {}).points) == points


def test_the_changelog_leads_to_every_changed_default():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    recipes = (ROOT / "docs/agents.md").read_text().partition("## Recipes")[2].partition("\n## ")[0]
    assert [x for x in CHANGES if f"`{x.key}`" not in changelog + recipes] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    """A name such as `launch/train.py` may leave out the folders above it."""
    folders = ("benchmarks", "configs", "docs", "examples", "jaxrl", "tests")
    sources = [x.as_posix() for folder in folders for x in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", prose_of(page))
    assert [x for x in named if not any(path.endswith(f"/{x}") for path in sources)] == []


def test_the_api_page_lists_exactly_what_is_public():
    listed = {}
    for section in (ROOT / "docs/api.md").read_text().split("\n## `")[1:]:
        listed[section.partition("`")[0]] = set(re.findall(r"(?m)^### `(\w+)`", section))
    sources = (path for path in (ROOT / "jaxrl").glob("*") if path.name != "__pycache__")
    texts = {x: (x / "__init__.py" if x.is_dir() else x).read_text() for x in sources}
    public = {f"jaxrl.{x.stem}".removesuffix(".__init__") for x in texts if "__all__" in texts[x]}
    assert listed.keys() == public - {"jaxrl.config"}  # whose `__all__` is for jaxrl itself
    for name, names in listed.items():
        module = importlib.import_module(name)
        assert names == set(module.__all__), name
        assert all(getattr(module, x) is not None for x in names)


def commands(*kinds):
    """The pages' commands of these kinds, as the arguments of `jaxrl`."""
    spelt = {"python train_parallel.py": "jaxrl train", "python train_offline.py": "jaxrl offline"}
    spelt |= {"<algo>": "cql", "$algo": "maml", "${algo}": "td3", "<updates>": "1", "\\\n": ""}
    # The tutorial's commands need its files, so test_tutorial.py runs them.
    text = "\n".join(page.read_text() for page in PAGES if page.name != "tutorial.md")
    text = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    for placeholder, value in spelt.items():
        text = text.replace(placeholder, value)
    lines = (shlex.split(x, comments=True) for x in text.splitlines() if "jaxrl " in x)
    return [words[1:] for words in lines if words[0] == "jaxrl" and words[1] in kinds]


def test_every_training_command_has_flags_and_hyperparameters_that_exist(monkeypatch):
    configs = []
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("jaxrl.cli.train.run", lambda config: configs.append(config) or 0)
    monkeypatch.setattr("jaxrl.cli.train.show_cost", cli.train.run)
    parent = {"algo": "sac", "seeds": (0,)}
    monkeypatch.setattr("jaxrl.config.inheritance.parent_values", lambda *_: parent)
    monkeypatch.setattr(
        "jaxrl.studies.running.launch_study",
        lambda study: configs.extend(x.config for x in study.points) or [],
    )
    every = commands("train", "offline", "study", "regress")
    every = [x for x in every if not {"--status", "--compare", "examples/four_rooms.py"} & set(x)]
    assert len(every) > 20
    for words in every:
        assert cli.main(words) == 0, words
    for config in configs:
        make_agent(config.algo, config.hyperparameters)


@pytest.mark.slow
def test_the_training_guides_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short = {k: TINY[k] for k in TINY.keys() - {"algo", "env_name", "seeds"}}
    real = jaxrl.train
    monkeypatch.setattr(
        jaxrl, "train", lambda config, **flags: real(config, **flags | short), False
    )
    exec(snippet("training", "jaxrl.train("), names := {})
    assert names["results"].returns.shape == (2, 3)
    assert abs(names["policy"]([1.0, 0.0, 0.0])) <= 2


class Short(jax_toys.JaxDrift):
    time_limit = 5

    def metrics(self, state):
        return {"solved": 1.0}


def test_the_short_commands_run_as_typed(tmp_path, monkeypatch, capsys):
    """Folders that would take long to train have small stand-ins."""
    (tmp_path / "short.py").write_text(f"from {__name__} import Short")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MUJOCO_GL", "off")
    monkeypatch.setattr("jaxrl.analysis.output.plots_of", lambda report: ())  # tested elsewhere
    train("runs/demo", env_name="Pendulum-v1", seeds=[42], max_steps=100)
    rare = dict.fromkeys(("eval_interval", "keep_interval", "checkpoint_freq"), 25_000)
    rare |= {"log_interval": 0, "diagnostics_interval": 0, "start_training": 10**6}
    train("stand-in", env_name="short:Short", seeds=[42], max_steps=100_000, **rare)
    write_trained(Path("runs/atari_100k"), 1, 2, env_name="ALE/Pong-v5")
    write_plasticity_results(Path("runs"))
    Path("results").mkdir()
    Path("results/xqc.csv").write_text("task,seed,env_step,return\nshort:Short,0,100000,1.0\n")
    with h5py.File("data.hdf5", "w") as file:
        file.update(random_columns())

    every = commands("report", "evaluate", "export", "record", "inspect")
    every = [words for words in every if STUDY not in words[1]]
    downloads = {"mujoco/hopper/medium-v0", "vd4rl/main/cheetah_run/medium/84px"}
    every = [words for words in every if not downloads & set(words)]
    assert len(every) > 15
    for words in every:
        for folder in words[2 if words[0] == "record" else 1 :]:
            if re.fullmatch(r"(runs|results)/[^/]*", folder) and not Path(folder).exists():
                shutil.copytree("stand-in", folder)
        assert cli.main(words) == 0, (words, capsys.readouterr().err)
    assert all(Path(x).exists() for x in ("report/report.html", "swing.gif", "data/replay"))


@pytest.mark.slow
def test_the_packaged_study_trains_and_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrl.analysis.output.plots_of", lambda report: ())  # tested elsewhere
    tiny = "--config.hidden_dims=8 --batch_size 8 --num_seeds 1 --start_training 10 --max_steps 40 "
    tiny += "--reset_interval 5 --eval_interval 20 --eval_episodes 1 --diagnostics_interval 0"
    for words in commands("study", "report"):
        is_on_a_cluster = {"--executor", "--slurm", "--scheduler"} & set(words)
        if STUDY in " ".join(words) and not is_on_a_cluster:
            shrunk = words + tiny.split() if "--config" in words else words
            assert cli.main(shrunk) == 0, (words, capsys.readouterr().err)
    report = json.loads(Path("runs", STUDY, "report/report.json").read_text())
    assert [(method["step"], method["runs"]) for method in report.values()] == [(40, 1)] * 4
