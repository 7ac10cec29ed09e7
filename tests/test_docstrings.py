"""Docstrings stand alone, and public functions explain their arguments.

Ruff checks that an `Args` section is complete. These check what it cannot.
"""

import ast
import importlib
import inspect
import re

import jaxrl
from tests.support import ROOT

LEANS_ON_A_NEIGHBOUR = re.compile(r"(That|Those|This|These|It|Its|They|Their|Them|The same)\b")
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def test_no_docstring_opens_with_a_pronoun():
    docstrings = [
        (path.name, ast.get_docstring(node) or "")
        for path in (ROOT / "jaxrl").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, DOCUMENTED)
    ]
    assert len(docstrings) > 1000
    assert [entry for entry in docstrings if LEANS_ON_A_NEIGHBOUR.match(entry[1])] == []


def test_public_functions_have_a_section_for_their_arguments():
    modules = set(re.findall(r"\| `([\w.]+)` \|", (ROOT / "docs/api.md").read_text()))
    public = [
        getattr(module, name)
        for module in map(importlib.import_module, modules)
        for name in module.__all__
    ]
    functions = [x for x in public if inspect.isfunction(x) and inspect.signature(x).parameters]
    assert jaxrl.train in functions
    assert [x.__name__ for x in functions if "Args:" not in (x.__doc__ or "")] == []
