"""Boards, their moves, and start states that are made by playing backwards from a solved one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array

DIRECTIONS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left


class Board(NamedTuple):
    """The first three are bool `(height, width)`. Walls must close it in."""

    walls: Array
    targets: Array
    boxes: Array
    player: Array  # (2,): row and column

    @property
    def is_solved(self) -> Array:
        return (self.boxes == self.targets).all()

    def cell(self, direction: Array, distance: int) -> Array:
        """The mask of the cell that lies this far from the player."""
        row, column = self.player + distance * jnp.asarray(DIRECTIONS)[direction]
        rows, columns = np.indices(self.walls.shape)
        return (rows == row) & (columns == column)

    def moved(self, direction: Array, is_possible: Array, source: Array, goal: Array) -> "Board":
        """The player moves if that `is_possible`, and so does a box at `source`, to `goal`."""
        with_box = is_possible & (self.boxes & source).any()
        player = self.player + is_possible * jnp.asarray(DIRECTIONS)[direction]
        return self._replace(boxes=self.boxes ^ (with_box & (source | goal)), player=player)


def push(board: Board, direction: Array) -> Board:
    """A move of the game. One that is blocked changes nothing."""
    ahead, beyond = board.cell(direction, 1), board.cell(direction, 2)
    is_stuck = (board.boxes & ahead).any() & ((board.walls | board.boxes) & beyond).any()
    return board.moved(direction, ~(board.walls & ahead).any() & ~is_stuck, ahead, beyond)


def pull(board: Board, direction: Array) -> Board:
    """A step into a free cell, which any box behind the player follows. `push` can undo it."""
    is_free = ~((board.walls | board.boxes) & board.cell(direction, 1)).any()
    return board.moved(direction, is_free, board.cell(direction, -1), board.cell(direction, 0))


def room_to_pull(walls: Array) -> Array:
    """`(4, height, width)`: where the cells before and behind a player are free, by direction."""
    floor = ~walls
    return jnp.stack(
        [floor & jnp.roll(floor, x, (0, 1)) & jnp.roll(floor, -x, (0, 1)) for x in DIRECTIONS]
    )


def random_walls(key: Array, size: tuple[int, int], share: float, boxes: int) -> Array:
    """A border, and walls on a `share` of the cells within. It leaves room for boxes and a pull."""
    noise_key, place_key = jax.random.split(key)
    border = np.pad(np.zeros((size[0] - 2, size[1] - 2), bool), 1, constant_values=True)
    board, direction = _player_with_room(place_key, jnp.asarray(border))
    spared = board.cell(direction, -1) | board.cell(direction, 0) | board.cell(direction, 1)
    noise = jax.random.uniform(noise_key, size)
    noise = jnp.where(border, -1, jnp.where(spared, 2, noise))
    return (noise < share) & ~_highest(noise, boxes + 2, boxes + 2)


def scrambled(key: Array, walls: Array, boxes: Array, most_boxes: int, back_max: int) -> Board:
    """Boxes on random targets, then 2k random pulls and steps, for k between 1 and `back_max`.

    The first move is a pull. A walk that ends on a solved board gives its last unsolved one.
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
        board = pull(board, (luck - (board.walls | board.boxes)[rows, columns]).argmax())
        is_kept = (number < moves) & ~board.is_solved
        return (board, jax.tree.map(lambda *pair: jnp.where(is_kept, *pair), board, kept)), None

    luck = jax.random.uniform(walk_key, (2 * back_max - 1, len(DIRECTIONS)))
    return jax.lax.scan(walk, (board, board), (jnp.arange(1, 2 * back_max), luck))[0][1]


def _player_with_room(key: Array, walls: Array) -> tuple[Board, Array]:
    """A board without boxes, and a direction in which its player could pull."""
    choices = room_to_pull(walls)
    chosen = (choices * (1 + jax.random.uniform(key, choices.shape))).argmax()
    direction, *player = jnp.unravel_index(chosen, choices.shape)
    return Board(walls, walls & False, walls & False, jnp.stack(player)), direction


def _highest(values: Array, count: Array, most: int) -> Array:
    """The mask of the `count` highest values."""
    cells = jax.lax.top_k(values.ravel(), most)[1]
    mask = jnp.zeros(values.size, bool).at[cells].set(jnp.arange(most) < count)
    return mask.reshape(values.shape)
