"""Text that is not ASCII, or not UTF-8, outside the readers of results."""

import pytest

from jaxrl import UserError
from jaxrl.config import load_config
from jaxrl.system.console import aligned
from jaxrl.system.plugins import import_user_module


def test_code_in_utf_16_is_refused_with_the_cause(tmp_path, monkeypatch):
    path = tmp_path / "wide_config.py"
    path.write_text("def get_config():\n    return {'algo': 'sac'}\n", "utf-16")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="UTF-16, save it as UTF-8"):
        load_config(path, {})
    with pytest.raises(UserError, match="UTF-16, save it as UTF-8"):
        import_user_module("wide_config")


def test_wide_characters_keep_a_tables_columns():
    assert aligned([["手法", "1"], ["plain", "20"]], 1) == "手法    1\nplain  20"
