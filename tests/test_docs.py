"""The docs' snippets run, and their links lead somewhere."""

import re
import sys

import pytest

from jaxrl.studies.study import load_study
from tests.support import ROOT, train

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\(([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_custom_agent_trains_on_the_custom_environment(tmp_path, monkeypatch):
    for page, module in (("architecture", "huber"), ("training", "point")):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        (snippet,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        (tmp_path / f"{module}.py").write_text(snippet)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    results = train(tmp_path / "out", algo="huber:HuberSAC", env_name="point:Point", max_steps=100)
    assert results.curves("error")[1].shape == (2, 2)
    assert results.curves("length")[1].tolist() == [[50], [50]]


def test_the_study_expands(tmp_path):
    (snippet,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/studies.md").read_text())
    (tmp_path / "study.py").write_text(snippet)
    assert len(load_study(tmp_path / "study.py", {}).points) == 2 * 3 * 8
