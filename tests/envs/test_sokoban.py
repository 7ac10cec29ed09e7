import collections

import jax
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs.sokoban import Sokoban, levels
from jaxrl.envs.sokoban.level_text import read_walls

TEXT = """; two levels

  #####
###   #
#.@$  #
#######
Title: the first
##########

#2
#
#######
#-$ .##
#@  # #
#######
"""
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def cells(mask):
    return frozenset(map(tuple, np.argwhere(mask).tolist()))


def by_the_rules(walls, boxes, player, move):
    ahead, beyond = (tuple(x + n * y for x, y in zip(player, move, strict=True)) for n in (1, 2))
    if ahead in walls or (ahead in boxes and beyond in walls | boxes):
        return boxes, player
    return boxes - {ahead} | {beyond} if ahead in boxes else boxes, ahead


def shortest_solution(board):
    """By breadth-first search, with no code of the environment's."""
    walls, targets, boxes = map(cells, board[:3])
    paths = {(boxes, tuple(board.player.tolist())): ()}
    queue = collections.deque(paths)
    while queue:
        if (state := queue.popleft())[0] == targets:
            return paths[state]
        for action, move in enumerate(MOVES):
            if (following := by_the_rules(walls, *state, move)) not in paths:
                paths[following] = (*paths[state], action)
                queue.append(following)
    return None


def games(env, count):
    every = jax.device_get(jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), count)))
    return [jax.tree.map(lambda x, n=n: x[n], every) for n in range(count)]


@pytest.fixture
def level_file(tmp_path):
    (tmp_path / "levels.txt").write_text(TEXT)
    return str(tmp_path / "levels.txt")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"size": (5, 8), "boxes": 3, "wall_share": 1.0, "back_max": 3}, {"levels": True}],
)
def test_every_level_is_unsolved_and_can_be_solved(options, level_file):
    env = Sokoban(**options | ({"levels": level_file} if "levels" in options else {}))
    step, counts = jax.jit(env.step), set()
    for game, _ in games(env, 300):
        solution = shortest_solution(game.board)
        assert game.distance <= len(solution) <= 2 * options.get("back_max", 20)
        counts.add(int(game.board.boxes.sum()))
        assert not (game.board.walls & (game.board.boxes | game.board.targets)).any()
        outcomes = []
        for action in solution:
            game, _, reward, solved = step(game, action, None)
            outcomes.append((reward, solved))
        assert outcomes == [(-1, False)] * (len(solution) - 1) + [(-1, True)]
    assert counts == ({3} if "boxes" in options else {1, 2})


@pytest.mark.slow
def test_moves_follow_the_rules_and_blocked_ones_change_nothing():
    push, rng = jax.jit(levels.push), np.random.default_rng(0)
    for (board, _), _ in games(Sokoban(size=6, boxes=5), 20):
        for action in rng.integers(4, size=40):
            before = (cells(board.walls), cells(board.boxes), tuple(board.player.tolist()))
            board = jax.device_get(push(board, action))
            after = (cells(board.boxes), tuple(board.player.tolist()))
            assert after == by_the_rules(*before, MOVES[action])


@pytest.mark.slow
def test_both_views_and_the_metrics():
    env = Sokoban()
    for game, seen in games(env, 10):
        planes = np.stack(game.board[:3], -1)
        padded = np.pad(planes, [(3, 3), (3, 3), (0, 0)], "edge")
        row, column = game.board.player - 1
        np.testing.assert_array_equal(seen, padded[row : row + 9, column : column + 9])
        gaps = np.abs(np.argwhere(planes[..., 2])[:, None] - np.argwhere(planes[..., 1])).sum(-1)
        groups = {f"solved_boxes_{len(gaps)}", f"solved_distance_{min(gaps.min(1).sum(), 4)}"}
        metrics = {k: x for k, x in env.metrics(game).items() if not np.isnan(x)}
        assert metrics == dict.fromkeys({"solved", *groups}, 0)
    ((game, seen),) = games(Sokoban(view="board"), 1)
    assert np.argwhere(seen[..., 3]).tolist() == [game.board.player.tolist()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_level_text_gives_the_floor_that_the_player_can_reach(tmp_path, encoding):
    (tmp_path / "levels").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    first, second = (cells(~walls) for walls in read_walls(str(tmp_path / "levels")))
    assert first == {(1, 3), (1, 4), (1, 5), *((2, column) for column in range(1, 6))}
    assert second == {(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (2, 3)}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, {"size": 4}, "5 or more"),
        (None, {"size": 5, "boxes": 8}, "7 boxes at most"),
        (None, {"box": 2}, "Did you mean 'boxes'"),
        (None, {"levels": "absent.txt"}, "Cannot read the levels"),
        ("just words", {}, "holds no level"),
        ("#####\n#@$.#\n## ##", {}, "not closed by walls"),
        ("####\n#@$#\n#. #\n####", {}, "no room to push"),
        ("#####\n#@x.#\n#####", {}, "Line 2"),
        ("5#\n3#@#\n5#", {}, "run lengths"),
        (TEXT, {"size": 9}, "Leave out size"),
    ],
)
def test_mistakes_are_named(tmp_path, text, options, message):
    (tmp_path / "levels").write_text(text or "")
    with pytest.raises(UserError, match=message):
        Sokoban(**options | ({"levels": str(tmp_path / "levels")} if text else {}))
