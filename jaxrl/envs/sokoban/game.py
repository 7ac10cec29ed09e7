"""Sokoban as a `JaxEnv`. Every move costs 1, so a return is minus the number of moves."""

import dataclasses
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.sokoban import levels
from jaxrl.envs.sokoban.level_text import read_walls
from jaxrl.envs.sokoban.levels import Board
from jaxrl.errors import UserError
from jaxrl.fields import Count, Fraction, checked, such_that
from jaxrl.types import Array, Metrics, ObservationPart, Spec

HARDEST_GROUP = 4  # metrics group all distances from this one on together


@dataclasses.dataclass(frozen=True)
class Options:
    size: Annotated[
        tuple[int, ...], such_that(lambda x: len(x) in (1, 2) and min(x) >= 5, "5 or more a side")
    ] = (7,)  # with the border; a height and a width, or one number for both
    boxes: Annotated[tuple[Count, ...], such_that(bool, "one count or more")] = (1, 2)
    back_max: Count = 20  # a level is scrambled by up to twice this many moves
    wall_share: Fraction = 0.1
    levels: str | None = None  # a file of level text, in place of size and wall_share
    view: Literal["player", "board"] = "player"
    time_limit: Count = 50


class Game(NamedTuple):
    board: Board
    distance: Array  # at the start: the boxes' summed distances to their nearest targets


class Sokoban:
    """Sokoban with a new random level in each episode. `Options` lists the arguments.

    An observation is `(height, width, planes)`, with planes for walls, targets and boxes. The view
    "player" is centred on the player. The view "board" is fixed, and adds a plane for the player.
    """

    def __init__(self, **options: Any) -> None:
        self._options = own = checked(Options, options, "option of sokoban")
        self._layouts, self._size = None, (own.size[0], own.size[-1])
        floor = (self._size[0] - 2) * (self._size[1] - 2)
        if own.levels is not None:
            if given := options.keys() & {"size", "wall_share"}:
                raise UserError(f"Sokoban's levels have their own walls. Leave out {min(given)}.")
            self._layouts = read_walls(own.levels)
            self._size, floor = self._layouts.shape[1:], (~self._layouts).sum((1, 2)).min()
            has_room = jax.vmap(levels.room_to_pull)(self._layouts).any((1, 2, 3))
            if not has_room.all():
                raise UserError(
                    f"Level {np.argmin(has_room) + 1} of {own.levels} has no room to push a box. "
                    "Give it three free cells in a line."
                )
        if max(own.boxes) + 2 > floor:
            raise UserError(f"{floor} free cells hold {floor - 2} boxes at most. Lower boxes.")
        self._view = tuple(2 * side - 5 for side in self._size)
        shape = (*self._view, 3) if own.view == "player" else (*self._size, 4)
        self.spec = Spec.discrete((ObservationPart((), shape),), len(levels.DIRECTIONS))
        self.time_limit = own.time_limit

    def reset(self, key: Array) -> tuple[Game, Array]:
        own = self._options
        wall_key, count_key, key = jax.random.split(key, 3)
        if self._layouts is None:
            walls = levels.random_walls(wall_key, self._size, own.wall_share, max(own.boxes))
        else:
            walls = jax.random.choice(wall_key, self._layouts)
        boxes = jax.random.choice(count_key, jnp.array(own.boxes))
        board = levels.scrambled(key, walls, boxes, max(own.boxes), own.back_max)
        return Game(board, self._distance(board)), self._observe(board)

    def step(self, game: Game, action: Array, key: Array) -> tuple[Game, Array, Array, Array]:
        board = levels.push(game.board, action)
        return game._replace(board=board), self._observe(board), -1.0, board.is_solved

    def metrics(self, game: Game) -> Metrics:
        """Returns whether the level was solved: overall, by number of boxes, and by distance.

        The groups that the level does not belong to are NaN.
        """
        boxes, distance = game.board.boxes.sum(), game.distance.clip(max=HARDEST_GROUP)
        groups = {f"boxes_{n}": boxes == n for n in self._options.boxes}
        groups |= {f"distance_{n}": distance == n for n in range(1, HARDEST_GROUP + 1)}
        solved = game.board.is_solved
        by_group = {f"solved_{name}": jnp.where(x, solved, jnp.nan) for name, x in groups.items()}
        return {"solved": solved} | by_group

    def _distance(self, board: Board) -> Array:
        """Sums the Manhattan distance from each box to its nearest target."""
        most, width = max(self._options.boxes), self._size[1]

        def places(mask: Array) -> tuple[Array, Array]:
            is_real, cells = jax.lax.top_k(mask.ravel().astype(jnp.int32), most)
            return jnp.stack(jnp.divmod(cells, width), -1), is_real > 0

        (boxes, is_box), (targets, is_target) = places(board.boxes), places(board.targets)
        distances = jnp.abs(boxes[:, None] - targets[None]).sum(-1)
        nearest = distances.min(1, initial=sum(self._size), where=is_target[None])
        return jnp.where(is_box, nearest, 0).sum()

    def _observe(self, board: Board) -> Array:
        if self._options.view == "board":
            return jnp.stack([*board[:3], board.cell(0, 0)], -1)
        # Beyond the board, the nearest cell of its border repeats, and that is a wall.
        rows, columns = (
            (board.player[axis] + jnp.arange(side) - side // 2).clip(0, self._size[axis] - 1)
            for axis, side in enumerate(self._view)
        )
        return jnp.stack(board[:3], -1)[rows][:, columns]
