"""Human-normalised scores, against values that BBF's authors published in RR2_BBF.csv."""

import ale_py
import gymnasium
import pytest

from jaxrl import UserError
from jaxrl.analysis.atari_scores import RANDOM_AND_HUMAN, game_in
from jaxrl.studies.study import load_study
from tests.analysis.results import report_of, write, write_returns, write_trained

PUBLISHED = {  # a score, and its normalised value
    "ALE/Pong-v5": (6.98, 0.784136),
    "ALE/Breakout-v5": (192.66, 6.630556),
    "ALE/MsPacman-v5": (2089.6, 0.268245),
    "ALE/UpNDown-v5": (10704.3, 0.911387),
}


def test_scores_are_the_published_ones_whatever_the_folders_are_called(tmp_path):
    for number, (game, (score, _)) in enumerate(PUBLISHED.items()):
        write_trained(tmp_path / "ours" / f"task{number}", score, env_name=game)
    report = report_of(tmp_path / "ours", normalize="human")
    scores = sorted(float(x[0]) for x in report.summaries[0].scores.values())
    # The returns files keep one decimal.
    assert scores == pytest.approx(sorted(x for _, x in PUBLISHED.values()), abs=2e-3)
    assert report.heading.startswith("Human-normalised return")


def test_a_tables_games_are_the_same_tasks_as_ours(tmp_path):
    write_trained(tmp_path / "ours" / "a", 6951.6, env_name="ALE/MsPacman-v5", action_repeat=4)
    rows = ["game,seed,frame,score", "ms_pacman,0,800,307.3"]
    ours, theirs = report_of(
        tmp_path / "ours", write(tmp_path / "spr.csv", *rows), normalize="human"
    ).summaries
    assert ours.scores.keys() == theirs.scores.keys()
    assert [float(x[0]) for y in (ours, theirs) for x in y.scores.values()] == [1, 0]


def test_other_tasks_and_metrics_are_refused(tmp_path):
    with pytest.raises(UserError, match="No human score is known for cheetah-run"):
        report_of(write_trained(tmp_path / "a", 1), normalize="human")
    with pytest.raises(UserError, match="the unnamed task of b"):
        report_of(write_returns(tmp_path / "b", 1), normalize="human")
    table = write(tmp_path / "c.csv", "game,seed,frame,success", "pong,0,8,1")
    with pytest.raises(UserError, match="are for returns"):
        report_of(table, normalize="human", metric="success")


@pytest.mark.parametrize(
    "name", ["ALE/MsPacman-v5", "ale_py:ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4", "Ms Pacman"]
)
def test_a_game_is_known_by_any_usual_name(name):
    assert game_in(name) == "mspacman"


def test_the_study_has_both_agents_on_26_real_games_with_human_scores():
    gymnasium.register_envs(ale_py)
    points = load_study("atari_100k", {}).points
    games = {x.config.settings.env_name for x in points}
    assert (len(points), len(games)) == (52, 26)
    assert games <= gymnasium.registry.keys()
    assert set(map(game_in, games)) <= RANDOM_AND_HUMAN.keys()
