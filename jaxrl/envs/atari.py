"""Plays Atari games, named like `ALE/Pong-v5`, by the Atari-100k protocol.

The protocol is Dopamine's preprocessing (Castro et al., 2018) as BBF (Schwarzer et al., 2023) uses
it. Rewards are the game's own, so that a return is a score. Agents clip them.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from jaxrl.envs.frame_stack import FrameStack
from jaxrl.envs.host import HostEnv, Step
from jaxrl.envs.pixels import DEFAULT_SIZE, Pixels
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import Count, CountOrZero, Fraction, checked
from jaxrl.system.plugins import import_extra
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.frames import Frames

PROTOCOL = "--pixels --grayscale --frame_stack 4 --action_repeat 4"
FRAMES_PER_SECOND = 60


@dataclasses.dataclass(frozen=True)
class Options:
    """What `env_kwargs` can change. The defaults are the protocol's."""

    noops: Count = 30  # a game starts after fewer than this many steps without an action
    terminal_on_life_loss: bool = True
    max_num_frames_per_episode: Count = 108_000
    repeat_action_probability: Fraction = 0.0  # "sticky actions", at each frame
    full_action_space: bool = False
    mode: CountOrZero | None = None
    difficulty: CountOrZero | None = None
    random_action_chance: Fraction = 0.0  # makes a greedy policy epsilon-greedy
    render_mode: Literal["rgb_array"] | None = None  # a game can be filmed with either


def is_game(name: str | None) -> bool:
    """Returns whether an environment's name is that of a game, if `--pixels` is given."""
    return (name or "").removeprefix("ale_py:").startswith("ALE/")


def find(name: str) -> Callable[..., "Console"]:
    """Returns the factory of a game. Raises `UserError` if there is no such game, or no ale-py."""
    import_extra("ale_py", "Atari", package="ale-py")
    import gymnasium

    name = name.removeprefix("ale_py:")
    games = {x: spec for x, spec in gymnasium.registry.items() if re.fullmatch(r"ALE/\w+-v5", x)}
    if name not in games:
        raise unknown_name("game", name, list(games), hint="Write it as in ALE/MsPacman-v5.")
    return functools.partial(Console, games[name].kwargs["game"])


class Console:
    """The `Adapter` of an emulator, whose step is one frame. `Options` lists the arguments."""

    def __init__(self, rom: str, **options: Any) -> None:
        import ale_py

        self.options = own = checked(Options, options, "option of Atari")
        self.time_limit: int | None = own.max_num_frames_per_episode
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale: Any = ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", own.repeat_action_probability)
        self._rom = ale_py.roms.get_rom_path(rom)
        self.reset(0)
        ale = self.ale
        self._actions = (
            ale.getLegalActionSet() if own.full_action_space else ale.getMinimalActionSet()
        )
        screen = ObservationPart((), (*ale.getScreenDims(), 3))
        self.spec = Spec.discrete((screen,), len(self._actions))

    def reset(self, seed: int) -> None:
        # A game keeps some of its memory through a reset, so the cartridge is loaded anew.
        self.ale.setInt("random_seed", seed % 2**31)
        self.ale.loadROM(self._rom)
        for name, known, choose in (
            ("mode", self.ale.getAvailableModes(), self.ale.setMode),
            ("difficulty", self.ale.getAvailableDifficulties(), self.ale.setDifficulty),
        ):
            if (value := getattr(self.options, name)) in known:
                choose(value)
            elif value is not None:
                raise UserError(f"This game has no {name} {value}. Choose one of {known}.")
        self.ale.reset_game()

    def step(self, action: np.ndarray) -> tuple[None, float, bool, bool]:
        reward = self.ale.act(self._actions[int(action)])
        return None, float(reward), self.ale.game_over(with_truncation=False), False

    def metrics(self) -> dict[str, float]:
        return {}

    def render(self) -> tuple[np.ndarray, float]:
        return self.ale.getScreenRGB(), 1 / FRAMES_PER_SECOND

    def close(self) -> None:
        pass


class AtariEnv(HostEnv):
    """A `HostEnv` whose episode is a whole game.

    A lost life gives `terminated` without `done`, and an observation whose older frames are black.
    """

    def __init__(
        self, console: Console, action_repeat: int, time_limit: int | None, pixels: Pixels
    ) -> None:
        super().__init__(console, action_repeat, time_limit)
        if pixels.camera is not None or pixels.proprioception:
            flag = "proprioception" if pixels.proprioception else "camera"
            raise UserError(f"An Atari game shows only its screen. Leave out --{flag}.")
        self._console, self._pixels, size = console, pixels, pixels.image_size or DEFAULT_SIZE
        image = ObservationPart((), (size, size, 1 if pixels.grayscale else 3))
        frames = Frames(pixels.frame_stack, (0,))
        self.spec = dataclasses.replace(console.spec, observation_parts=(image,), frames=frames)
        self._stack = FrameStack(self.spec, pads_with_zeros=True)
        self._screen = (
            console.ale.getScreenGrayscale if pixels.grayscale else console.ale.getScreenRGB
        )
        self._size, self._steps = size, 0
        self._random = np.random.default_rng(0)

    def reset(self, seed: int) -> np.ndarray:
        self._random, self._steps = np.random.default_rng(seed), 0
        self._console.reset(seed)
        screen = self._screen()
        for _ in range(self._random.integers(self._console.options.noops)):
            screen, _, has_ended = self._hold(0)
            if has_ended:
                self._console.ale.reset_game()
                screen = self._screen()
        self._stack.clear()
        return self._stack.add(area_resized(screen, self._size))

    def step(self, action: np.ndarray) -> Step:
        number = int(action.argmax())
        if self._random.random() < self._console.options.random_action_chance:
            number = int(self._random.integers(self.spec.action_dim))
        screen, reward, terminated = self._hold(number)
        is_over = self._console.ale.game_over(with_truncation=False)
        if terminated and not is_over:
            self._stack.clear()
        self._steps += 1
        observation = self._stack.add(area_resized(screen, self._size))
        return Step(observation, reward, terminated, is_over or self._steps == self.longest_episode)

    def caveats(self) -> Iterator[str]:
        """Yields a note if the flags are not the protocol's, as when one was forgotten."""
        seen = self._pixels.grayscale, self._pixels.frame_stack, self._action_repeat, self._size
        if seen != (True, 4, 4, DEFAULT_SIZE):
            yield (
                f"Published Atari scores are for {PROTOCOL} --image_size {DEFAULT_SIZE}. These "
                "runs differ from that, so their scores cannot be compared."
            )

    def _hold(self, action: int) -> tuple[np.ndarray, float, bool]:
        """Repeats an action until a life ends. Returns the screen, the reward, and if one did."""
        console, total, screens = self._console, 0.0, []
        for _ in self._repeats_left:
            lives = console.ale.lives()
            _, reward, has_ended, _ = console.step(np.asarray(action))
            total += reward
            screens.append(self._screen())
            has_ended |= console.options.terminal_on_life_loss and console.ale.lives() < lives
            if has_ended:
                break
        # Some games draw an object only in every second frame.
        return functools.reduce(np.maximum, screens[-2:]), total, has_ended


def area_resized(screen: np.ndarray, size: int) -> np.ndarray:
    """Returns uint8 `(size, size, channels)`, each pixel the mean of the area that it covers.

    That is OpenCV's INTER_AREA. Pillow's box filter would not divide a pixel between two others.
    """
    sums, area = np.atleast_3d(screen), screen.shape[0] * screen.shape[1]
    # Not matrix products, whose threads would wait for each other on a busy machine.
    for _ in ("rows", "columns"):
        covered, shares = _overlaps(len(sums), size)
        sums = (sums[covered] * shares[..., None, None]).sum(0, np.int32).swapaxes(0, 1)
    return np.rint(sums / area).astype(np.uint8)


@functools.cache
def _overlaps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the old pixels under each new one, and their shares out of `new`: `(most, new)`."""
    starts = np.arange(new)[None] * old
    covered = starts // new + np.arange(math.ceil(old / new) + 1)[:, None]
    shares = np.minimum(starts + old, (covered + 1) * new) - np.maximum(starts, covered * new)
    return covered.clip(max=old - 1), shares.clip(0).astype(np.int32)
