"""What a branch's command takes from its parent's config."""

import pytest

from jaxrl import UserError
from jaxrl.config.loading import config_over

BRANCH = {"branch_from": "parent", "branch_step": 10}


def settings_over(parent, **given):
    return config_over({"algo": "sac", "seeds": (8, 3, 20), **parent}, BRANCH | given).settings


@pytest.mark.parametrize(
    ("given", "seeds"),
    [({}, {3, 8, 20}), ({"num_seeds": "2"}, {3, 8}), ({"seed": 8}, {8}), ({"seeds": "20"}, {20})],
)
def test_seeds_are_chosen_among_the_parents(given, seeds):
    assert set(settings_over({}, **given).all_seeds) == seeds


def test_reference_scores_stay_with_their_environment():
    parent = {"env_name": "a", "reference_scores": (0, 10)}
    assert settings_over(parent, env_name="a").reference_scores == (0, 10)
    assert settings_over(parent, env_name="b").reference_scores is None
    assert settings_over(parent, env_name="b", reference_scores=(1, 2)).reference_scores == (1, 2)


def test_an_environment_that_a_sequence_would_ignore_is_refused():
    parent = {"env_name": "a", "tasks": "a,b", "steps_per_task": 10}
    with pytest.raises(UserError, match="env_name would have no effect"):
        settings_over(parent, env_name="c")
    assert settings_over(parent, env_name="c", tasks="a,g=4").tasks[1]["env_name"] == "c"
