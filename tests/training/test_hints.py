"""An unknown name is answered with the one that was most likely meant."""

import pytest

from jaxrl.config import SETTING_NAMES, packaged_configs
from jaxrl.errors import unknown_name

FLAGS = [f"--{name}" for name in SETTING_NAMES]


@pytest.mark.parametrize(
    ("given", "known", "meant"),
    [
        ("--replay_ratio", FLAGS, "--updates_per_step"),
        ("UTD", SETTING_NAMES, "updates_per_step"),
        ("replay_ratio", ["replay_rate"], "replay_rate"),
        ("num_step", SETTING_NAMES, "n_step"),
        ("drq_small", packaged_configs(), "drq_default"),
    ],
)
def test_the_likeliest_name_is_suggested(given, known, meant):
    assert str(unknown_name("name", given, known)).endswith(f"Did you mean {meant!r}?")
