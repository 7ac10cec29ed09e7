"""How runs are spread over stacks and workers. docs/performance.md describes the defaults."""

import dataclasses
import math
from collections.abc import Callable, Sequence, Sized
from typing import TypeVar

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.system.machine import Machine

T = TypeVar("T")

# Above this many weights × batch rows, one run's update fills a core's cache by itself.
SMALL_UPDATE = 4_000_000
NARROWEST_SMALL_STACK, WIDEST_SMALL_STACK = 4, 16
# Up to this many, the host's work in a step is still worth sharing between two or three runs.
MEDIUM_UPDATE = 100_000_000
# With this many stacks per core, one more on some cores wastes too little to matter.
EVEN_ENOUGH = 8
WORKER_BYTES = 600 * 2**20
# Parameters, target, two moments, gradients, and the copy that is evaluated.
BYTES_PER_WEIGHT = 4 * 8


def with_choices_made(
    settings: Settings, machine: Machine, count_weights: Callable[[], int]
) -> Settings:
    """Fills in the settings that were left to the machine, except `workers`."""
    accelerated = machine.accelerators > 0
    threads = settings.threads or 1
    lanes = settings.workers or _lanes(machine, threads)
    if settings.workers == 0:
        lanes = 1
    runs = len(settings.all_seeds)
    width = settings.vmap_width or default_width(runs, lanes, settings, machine, count_weights)
    spare_cores = machine.cores // lanes - 1
    chosen = {
        "threads": threads,
        "vmap_width": width,
        "overlap": accelerated,
        "background_eval": accelerated,
        "env_workers": max(spare_cores, 0) if accelerated else 0,
    }
    unset = {name: value for name, value in chosen.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)  # type: ignore[arg-type]


def default_width(
    runs: int, lanes: int, settings: Settings, machine: Machine, count_weights: Callable[[], int]
) -> int:
    """Returns how many of the `runs` share a stack, if `lanes` workers compute at once."""
    each = math.ceil(runs / lanes)
    if machine.accelerators or each == 1:
        return each
    if each >= NARROWEST_SMALL_STACK and count_weights() * settings.batch_size <= SMALL_UPDATE:
        return math.ceil(each / math.ceil(each / WIDEST_SMALL_STACK))
    # The gain is about a tenth, which one empty slot or one idle core would undo.
    width = next((x for x in (2, 3) if runs % (x * lanes) == 0), 1)
    if width == 1 or settings.mode != "online":  # offline, the host does nothing in a step
        return 1
    return width if count_weights() * settings.batch_size <= MEDIUM_UPDATE else 1


def stacked(runs: Sequence[T], settings: Settings) -> list[list[T]]:
    """Runs that are neighbours in `runs` share a stack."""
    width = settings.vmap_width or 1
    return [list(runs[start : start + width]) for start in range(0, len(runs), width)]


def deal(runs: Sequence[T], settings: Settings, machine: Machine) -> list[list[list[T]]]:
    """Each worker's stacks."""
    stacks, extra_workers = stacked(runs, settings), []
    if settings.workers is None:
        workers = _lanes(machine, settings.threads or 1)
        if not machine.accelerators:
            workers = min(workers, max(machine.free_bytes // (2 * WORKER_BYTES), 1))
            # Five stacks dealt 3 and 2 leave a core idle for a third of the time. With a worker
            # for each leftover stack, the kernel shares the cores out, and all end together.
            each, leftover = divmod(len(stacks), workers)
            if 0 < each < EVEN_ENOUGH:
                extra_workers = [[stacks.pop()] for _ in range(leftover)]
    else:
        workers = max(settings.workers, 1)
    return [stacks[i::workers] for i in range(min(workers, len(stacks)))] + extra_workers


def learning_bytes(weights: int, transition_bytes: int, settings: Settings) -> int:
    """The least that one run's networks and batches take."""
    rows = max(settings.batch_size, settings.diagnostics_samples)
    return BYTES_PER_WEIGHT * weights + rows * transition_bytes


def require_room_to_learn(needed: int, settings: Settings, machine: Machine) -> None:
    """Refuses a stack that cannot fit even by itself, given each run's `learning_bytes`."""
    needed *= settings.vmap_width or 1
    if 0 < machine.device_bytes < needed:
        raise UserError(
            f"The networks and batches need {needed:,} bytes ({needed / 2**30:,.1f} GiB), but only "
            f"{machine.device_bytes / 2**30:,.1f} GiB are free. Lower hidden_dims, --batch_size, "
            "--diagnostics_samples or --vmap_width."
        )


def require_room(
    shares: Sequence[Sized],
    transition_bytes: int,
    settings: Settings,
    machine: Machine,
    dataset_bytes: int = 0,
) -> None:
    """Refuses replay buffers or a dataset that cannot fit, given each worker's stacks."""
    on_first_device = shares[:: max(machine.accelerators, 1)]  # which never has fewer than another
    slots = sum(map(len, on_first_device)) * (settings.vmap_width or 1)
    needed = slots * settings.buffer_capacity * transition_bytes
    available = machine.device_bytes
    # The host holds the dataset already, but each worker on an accelerator needs a copy there.
    copies = dataset_bytes * len(on_first_device) if machine.accelerators else 0
    if 0 < available <= copies:
        raise UserError(
            f"The dataset needs {copies:,} bytes on the device, which has {available:,}. Lower "
            "--n_trajectories."
        )
    available -= copies if available else 0
    if 0 < available < needed:
        raise UserError(
            f"The replay buffers need {needed:,} bytes ({needed / 2**30:,.1f} GiB: {slots} runs × "
            f"{settings.buffer_capacity:,} transitions × {transition_bytes} bytes), but only "
            f"{available / 2**30:,.1f} GiB are free. Lower --replay_buffer_size or --num_seeds."
        )


def _lanes(machine: Machine, threads: int) -> int:
    """How many workers can compute at once."""
    if machine.platform == "gpu":
        return machine.accelerators
    return 1 if machine.accelerators else max(machine.cores // threads, 1)
