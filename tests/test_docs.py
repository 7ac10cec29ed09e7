"""The docs' snippets run, and their links lead somewhere."""

import re
import sys

import pytest

import jaxrl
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


def test_the_custom_loss_passes_the_common_suite(optimized):
    exec(snippet("extending"), {})


def test_the_study_expands(tmp_path):
    (tmp_path / "study.py").write_text(snippet("studies"))
    assert len(load_study(tmp_path / "study.py", {}).points) == 2 * 3 * 8
