"""How runs are spread over stacks and jobs. docs/performance.md describes the defaults."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, plural
from jaxrl.system.machine import Machine

T = TypeVar("T")

# Above this many weights × batch rows, one run's update fills a core's cache by itself.
SMALL_UPDATE = 4_000_000
NARROWEST_SMALL_STACK, WIDEST_SMALL_STACK = 4, 16
# Up to this many weights × batch rows, two or three runs gain from sharing the host's work.
MEDIUM_UPDATE = 100_000_000
# With this many stacks per core, one more on some cores wastes too little to matter.
EVEN_ENOUGH = 8
WORKER_BYTES = 600 * 2**20
# Parameters, target, two moments, gradients, and the copy that is evaluated.
BYTES_PER_WEIGHT = 4 * 8
UNLIMITED = 2**60


class Site(NamedTuple):
    """The place where jobs run. A lane is the room for one job: some cores, or a GPU."""

    machine: Machine  # one lane's share
    lanes: int | None  # None if a cluster's scheduler decides
    most_bytes: int = UNLIMITED  # what a job may take if it runs alone
    total_bytes: int = UNLIMITED  # what all running jobs may take together
    is_local: bool = False  # whether workers can share the launcher's memory
    is_elastic: bool = False  # whether the planner may choose how many processes share the cores

    @property
    def lane_bytes(self) -> int:
        return self.machine.device_bytes or UNLIMITED

    @property
    def process_bytes(self) -> int:
        """What an idle worker takes of the memory in which training happens."""
        return 0 if self.machine.accelerators else WORKER_BYTES


class Footprint(NamedTuple):
    """The size of an experiment."""

    weights: int  # how many one run has
    buffer_bytes: int  # of one run
    run_bytes: int  # of one run's buffer, networks and batches together
    dataset_bytes: int

    @classmethod
    def of(cls, settings: Settings, weights: int, row_bytes: int, dataset: int) -> "Footprint":
        buffer = settings.buffer_capacity * row_bytes
        batches = max(settings.batch_size, settings.diagnostics_samples) * row_bytes
        return cls(weights, buffer, buffer + BYTES_PER_WEIGHT * weights + batches, dataset)

    def stack_bytes(self, width: int) -> int:
        """Returns the bytes of one stack and its dataset."""
        return width * self.run_bytes + self.dataset_bytes


class PlannedStack(NamedTuple):
    runs: Sequence[Any]
    width: int
    memory: int


def divided(machine: Machine, lanes: int) -> Site:
    """Returns the site that a machine makes when `lanes` jobs share it."""
    lanes_per_accelerator = math.ceil(lanes / (machine.accelerators or 1))
    share = dataclasses.replace(
        machine,
        cores=max(machine.cores // lanes, 1),
        free_bytes=machine.free_bytes // lanes,
        accelerators=min(machine.accelerators, 1),
        accelerator_bytes=machine.accelerator_bytes // lanes_per_accelerator,
    )
    return Site(share, lanes, machine.device_bytes or UNLIMITED)


def local_site(machine: Machine, workers: int | None, threads: int) -> Site:
    """Returns the launcher's own machine as a site, by default with a lane per core or GPU."""
    if machine.platform == "gpu":
        default = machine.accelerators
    else:  # one process takes all chips of a TPU
        default = 1 if machine.accelerators else max(machine.cores // threads, 1)
    site = divided(machine, workers or default)
    return site._replace(
        total_bytes=site.most_bytes * min(workers or default, machine.accelerators or 1),
        is_local=True,
        is_elastic=not (workers or machine.accelerators),
    )


def default_width(runs: int, lanes: int, settings: Settings, site: Site, size: Footprint) -> int:
    """Returns how many of the `runs` share a stack, if memory is no concern."""
    each, work = math.ceil(runs / lanes), size.weights * settings.batch_size
    if site.machine.accelerators or each == 1:
        return each
    if each >= NARROWEST_SMALL_STACK and work <= SMALL_UPDATE:
        return _even_share(each, WIDEST_SMALL_STACK)
    if work > MEDIUM_UPDATE or settings.mode != "online":  # offline, the host has no work to share
        return 1
    # The gain is about a tenth, which one empty slot or one idle core would undo.
    return next((width for width in (2, 3) if runs % (width * lanes) == 0), 1)


def fitting_width(
    runs: int, lanes: int | None, settings: Settings, site: Site, size: Footprint
) -> int:
    """Returns the default width for jobs that each hold no more runs than fit in a lane."""
    if lanes is None:  # a cluster gets one job for a GPU, or else a job for each run
        lanes = 1 if site.machine.accelerators else runs
    room = site.lane_bytes - site.process_bytes - size.dataset_bytes
    per_job = _even_share(math.ceil(runs / lanes), max(room // size.run_bytes, 1))
    return default_width(runs, math.ceil(runs / per_job), settings, site, size)


def with_choices_made(settings: Settings, site: Site, width: int) -> Settings:
    """Fills in the settings that the user left to the machine, except `workers`."""
    accelerated = site.machine.accelerators > 0
    chosen: dict[str, Any] = {
        "threads": 1,
        "vmap_width": width,
        "overlap": accelerated,
        "background_eval": accelerated,
        "env_workers": site.machine.cores - 1 if accelerated else 0,
    }
    unset = {name: value for name, value in chosen.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)


def require_room(label: str, width: int, site: Site, size: Footprint) -> None:
    """Raises `UserError` if one stack does not fit even when it has a device to itself."""
    needed = size.stack_bytes(width)
    if needed <= site.most_bytes:
        return
    buffers = width * size.buffer_bytes
    learning = needed - buffers - size.dataset_bytes
    if size.dataset_bytes > max(buffers, learning):
        largest = "--n_trajectories"
    elif buffers > learning:
        largest = "--replay_buffer_size"
    else:
        largest = "hidden_dims, --batch_size or --diagnostics_samples"
    raise UserError(
        f"A stack of {label or plural(width, 'run')} needs {needed:,} bytes "
        f"({needed / 2**30:,.1f} GiB), but only {site.most_bytes / 2**30:,.1f} GiB are free. "
        f"Lower {largest}{', or --vmap_width' if width > 1 else ''}."
    )


def stacked(runs: Sequence[T], settings: Settings) -> list[list[T]]:
    """Cuts `runs` into stacks of `vmap_width` neighbours. The last may be part-filled."""
    width = settings.vmap_width or 1
    return [list(runs[start : start + width]) for start in range(0, len(runs), width)]


def deal(
    kinds: Sequence[Sequence[PlannedStack]], site: Site, families: int, fixed_bytes: int
) -> list[list[PlannedStack]]:
    """Deals out a family of stacks that may share a process, and returns each job's stacks.

    Args:
        kinds: The stacks, in one list for each program that is compiled.
        site: Where the jobs run.
        families: How many families the launch has. All of them share the lanes.
        fixed_bytes: The memory that a job takes beside its stacks.
    """
    stacks, lanes, room = sum(map(len, kinds)), site.lanes, site.lane_bytes
    if lanes is None:
        return _dealt(kinds, stacks)
    is_elastic = site.is_elastic and families == 1
    if is_elastic:  # at most half of the memory goes to the processes themselves
        lanes = min(lanes, max(site.total_bytes // (2 * WORKER_BYTES), 1))
        room = site.total_bytes // lanes
    # Enough jobs to keep all lanes busy to the end, and no more, since each has to start up.
    even = 1 if families >= EVEN_ENOUGH * lanes else lanes // math.gcd(lanes, families)
    for count in [*range(even, stacks, even), stacks]:
        shares = _dealt(kinds, count)
        if fixed_bytes + max(map(memory_of, shares)) <= room:
            break
    each = stacks // count
    if is_elastic and count == lanes and each < EVEN_ENOUGH:
        # Five stacks dealt 3 and 2 leave a core idle for a third of the time. With a job for each
        # leftover stack, the kernel shares the cores out, and all jobs end together.
        shares += [[share.pop()] for share in shares if len(share) > each]
    return shares


def memory_of(stacks: Sequence[PlannedStack]) -> int:
    return sum(stack.memory for stack in stacks)


def _dealt(kinds: Sequence[Sequence[PlannedStack]], jobs: int) -> list[list[PlannedStack]]:
    """Gives each job an even share of every kind of stack, since tasks differ in their cost."""
    shares: list[list[PlannedStack]] = [[] for _ in range(jobs)]
    dealt = 0
    for stacks in kinds:
        # Sorted, so that neighbouring stacks, which share their folders, stay together.
        takers = sorted((dealt + number) % jobs for number in range(len(stacks)))
        for taker, stack in zip(takers, stacks, strict=True):
            shares[taker].append(stack)
        dealt += len(stacks)
    return shares


def _even_share(total: int, most: int) -> int:
    """Returns the size of the fewest even shares of `total` that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / most))
