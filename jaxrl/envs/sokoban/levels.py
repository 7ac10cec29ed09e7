"""Boards, their moves, and start states that are made by playing backwards from a solved one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array

DIRECTIONS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left


class Board(NamedTuple):
    """A position. Walls, targets and boxes are bool `(height, width)`. Walls must enclose it."""

    walls: Array
    targets: Array
    boxes: Array
    player: Array  # (2,): row and column

    @property
    def is_solved(self) -> Array:
        return (self.boxes == self.targets).all()

    def cell(self, direction: Array, distance: int) -> Array:
        """Returns the mask of the cell that lies `distance` steps from the player."""
        row, column = self.player + distance * jnp.asarray(DIRECTIONS)[direction]
        rows, columns = np.indices(self.walls.shape)
        return (rows == row) & (columns == column)

    def moved(self, direction: Array, is_possible: Array, source: Array, goal: Array) -> "Board":
        """Moves the player, and any box at `source` to `goal`, if the move `is_possible`."""
        with_box = is_possible & (self.boxes & source).any()
        player = self.player + jnp.where(is_possible, jnp.asarray(DIRECTIONS)[direction], 0)
        return self._replace(boxes=self.boxes ^ (with_box & (source | goal)), player=player)


def push(board: Board, direction: Array) -> Board:
    """Makes a move of the game. A blocked move changes nothing."""
    ahead, beyond = board.cell(direction, 1), board.cell(direction, 2)
    is_stuck = (board.boxes & ahead).any() & ((board.walls | board.boxes) & beyond).any()
    return board.moved(direction, ~(board.walls & ahead).any() & ~is_stuck, ahead, beyond)


def pull(board: Board, direction: Array) -> Board:
    """Steps into a free cell, and drags along any box behind the player. `push` can undo it."""
    is_free = ~((board.walls | board.boxes) & board.cell(direction, 1)).any()
    return board.moved(direction, is_free, board.cell(direction, -1), board.cell(direction, 0))


def room_to_pull(walls: Array) -> Array:
    """Returns the free cells with free cells ahead and behind, by direction: `(4, rows, cols)`."""
    floor = ~walls
    return jnp.stack(
        [floor & jnp.roll(floor, x, (0, 1)) & jnp.roll(floor, -x, (0, 1)) for x in DIRECTIONS]
    )


def random_walls(key: Array, size: tuple[int, int], share: float, boxes: int) -> Array:
    """Returns a border, and walls on a `share` of the inside. Leaves room for boxes and a pull."""
    noise_key, place_key = jax.random.split(key)
    border = np.pad(np.zeros((size[0] - 2, size[1] - 2), bool), 1, constant_values=True)
    board, direction = _player_with_room(place_key, jnp.asarray(border))
    spared = board.cell(direction, -1) | board.cell(direction, 0) | board.cell(direction, 1)
    noise = jax.random.uniform(noise_key, size)
    noise = jnp.where(border, -1, jnp.where(spared, 2, noise))
    return (noise < share) & ~_highest(noise, boxes + 2, boxes + 2)


def scrambled(key: Array, walls: Array, boxes: Array, most_boxes: int, back_max: int) -> Board:
    """Returns a solvable board, made by walking backwards from a solved one.

    The boxes start on random targets. The walk has 2k moves, for a random k from 1 to `back_max`,
    and begins with a pull. If it ends on a solved board, its last unsolved board is returned.
    """
    place_key, box_key, count_key, walk_key = jax.random.split(key, 4)
    board, direction = _player_with_room(place_key, walls)
    noise = jax.random.uniform(box_key, walls.shape) + board.cell(direction, -1)
    is_taken = walls | board.cell(direction, 0) | board.cell(direction, 1)
    targets = _highest(jnp.where(is_taken, -1, noise), boxes, most_boxes)
    board = pull(board._replace(targets=targets, boxes=targets), direction)
    moves = 2 * jax.random.randint(count_key, (), 1, back_max + 1)
    directions = jnp.asarray(DIRECTIONS)

    def walk(
        boards: tuple[Board, Board], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Board, Board], None]:
        (board, kept), (number, luck) = boards, inputs
        rows, columns = (board.player[None] + directions).T
        is_blocked = (board.walls | board.boxes)[rows, columns]
        board = pull(board, (luck - is_blocked).argmax())  # a random free direction
        is_kept = (number < moves) & ~board.is_solved
        return (board, jax.tree.map(lambda *pair: jnp.where(is_kept, *pair), board, kept)), None

    luck = jax.random.uniform(walk_key, (2 * back_max - 1, len(DIRECTIONS)))
    (_, kept), _ = jax.lax.scan(walk, (board, board), (jnp.arange(1, 2 * back_max), luck))
    return kept


def _player_with_room(key: Array, walls: Array) -> tuple[Board, Array]:
    """Returns a board without boxes, and a direction in which its player could pull."""
    choices = room_to_pull(walls)
    chosen = jnp.where(choices, 1 + jax.random.uniform(key, choices.shape), 0).argmax()
    direction, *player = jnp.unravel_index(chosen, choices.shape)
    empty = jnp.zeros_like(walls)
    return Board(walls, empty, empty, jnp.stack(player)), direction


def _highest(values: Array, count: Array, most: int) -> Array:
    """Returns the mask of the `count` highest values. `most` is a static bound on `count`."""
    cells = jax.lax.top_k(values.ravel(), most)[1]
    mask = jnp.zeros(values.size, bool).at[cells].set(jnp.arange(most) < count)
    return mask.reshape(values.shape)
