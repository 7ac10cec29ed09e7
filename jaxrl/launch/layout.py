"""How runs are spread over stacks and jobs. docs/performance.md describes the defaults."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, plural
from jaxrl.system.machine import Machine
from jaxrl.types import Spec

T = TypeVar("T")

# Above this many weights × batch rows, one run's update fills a core's cache by itself.
SMALL_UPDATE = 4_000_000
NARROWEST_SMALL_STACK, WIDEST_SMALL_STACK = 4, 16
# Up to this many weights × batch rows, two or three runs gain from sharing the host's work.
MEDIUM_UPDATE = 100_000_000
# With this many stacks per core, one more on some cores wastes too little to matter.
EVEN_ENOUGH = 8
WORKER_BYTES = 600 * 2**20
ACCELERATED_WORKER_BYTES = 3 * 2**30  # on the host: an allowance for the driver and its libraries
# Parameters, target, two moments and gradients, with copies to evaluate and to explain a NaN.
BYTES_PER_WEIGHT = 4 * 12
# Images become floats, and convolutions keep several maps of about that size for their gradients.
BYTES_PER_IMAGE_BYTE = 4 * 4
UNLIMITED = 2**60


class Site(NamedTuple):
    """The place where jobs run. A lane is the room for one job: some cores, or a GPU."""

    machine: Machine  # one lane's share
    lanes: int | None  # None if a cluster's scheduler decides
    most_bytes: int = UNLIMITED  # what a job may take if it runs alone
    total_bytes: int = UNLIMITED  # what all running jobs may take together
    is_local: bool = False  # whether workers can share the launcher's memory
    is_elastic: bool = False  # whether the planner may choose how many processes share the cores
    devices: int = 1  # how many GPUs the lanes go round; each has `most_bytes`
    host_bytes: int = UNLIMITED  # the host's free memory, which simulators take even beside a GPU

    @property
    def lane_bytes(self) -> int:
        return min(self.machine.device_bytes or UNLIMITED, self.most_bytes)

    @property
    def lane_host_bytes(self) -> int:
        return self.host_bytes // (self.lanes or 1)

    @property
    def process_bytes(self) -> int:
        """What an idle worker takes of the memory in which training happens."""
        return 0 if self.machine.accelerators else WORKER_BYTES


class Footprint(NamedTuple):
    """The size of an experiment."""

    weights: int  # how many one run has
    buffer_bytes: int  # of one run, with any priorities
    run_bytes: int  # of one run's buffer, networks and batches together
    dataset_bytes: int
    simulator_bytes: int = 0  # of one run's environments, if `run_bytes` includes them
    host_simulator_bytes: int = 0  # of one run's environments, if they are beside an accelerator
    frame_bytes: int = 0  # of one run's ring of frames, if `buffer_bytes` includes it
    host_frame_bytes: int = 0  # of one run's ring of frames, if it is beside an accelerator

    @classmethod
    def of(
        cls, settings: Settings, spec: Spec, weights: int, dataset: int, rows: int, frames: int
    ) -> "Footprint":
        """Adds up a run whose buffer takes `rows` bytes, and its ring of frames `frames` more."""
        row_bytes = spec.transition_bytes * (BYTES_PER_IMAGE_BYTE if spec.frames else 1)
        batches = max(settings.batch_size, settings.diagnostics_samples) * row_bytes
        run = rows + frames + BYTES_PER_WEIGHT * weights + batches
        return cls(weights, rows + frames, run, dataset, frame_bytes=frames)

    @property
    def host_bytes(self) -> int:
        """What one run takes of the host's memory, beside an accelerator."""
        return self.host_simulator_bytes + self.host_frame_bytes

    def with_frames_beside_accelerator(self) -> "Footprint":
        size = self.frame_bytes
        buffer, run = self.buffer_bytes - size, self.run_bytes - size
        return self._replace(
            buffer_bytes=buffer, run_bytes=run, frame_bytes=0, host_frame_bytes=size
        )

    def with_simulators(self, size: int, is_beside_accelerator: bool) -> "Footprint":
        """Returns the footprint with `size` bytes of environments for each run."""
        if is_beside_accelerator:
            return self._replace(host_simulator_bytes=size)
        return self._replace(run_bytes=self.run_bytes + size, simulator_bytes=size)

    def stack_bytes(self, width: int) -> int:
        """Returns the bytes of one stack and its dataset."""
        return width * self.run_bytes + self.dataset_bytes


class PlannedStack(NamedTuple):
    runs: Sequence[Any]
    width: int
    memory: int
    host_bytes: int = 0  # of what is beside an accelerator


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
    most_bytes = machine.device_bytes or UNLIMITED
    if machine.process_limit and not machine.accelerators:
        most_bytes = min(most_bytes, machine.process_limit.worker_room)
    return Site(share, lanes, most_bytes, host_bytes=machine.free_bytes or UNLIMITED)


def local_site(machine: Machine, workers: int | None, threads: int) -> Site:
    """Returns the launcher's own machine as a site, by default with a lane per core or GPU."""
    if machine.platform == "gpu":
        default = machine.accelerators
    else:  # one process takes all chips of a TPU
        default = 1 if machine.accelerators else max(machine.cores // threads, 1)
    site = divided(machine, workers or default)
    devices = min(workers or default, machine.accelerators or 1)
    return site._replace(
        total_bytes=(machine.device_bytes or UNLIMITED) * devices,
        devices=devices,
        is_local=True,
        is_elastic=not (workers or machine.accelerators),
    )


def default_width(runs: int, lanes: int, settings: Settings, site: Site, size: Footprint) -> int:
    """Returns how many of the `runs` share a stack, if memory is no concern."""
    each, work = math.ceil(runs / lanes), size.weights * settings.batch_size
    if site.machine.accelerators or each == 1:
        return each
    if settings.pixels:  # convolutions dwarf all else, and gain nothing from a stack
        return 1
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
    per_job = _even_share(math.ceil(runs / lanes), max(runs_in_a_lane(site, size), 1))
    return default_width(runs, math.ceil(runs / per_job), settings, site, size)


def runs_in_a_lane(site: Site, size: Footprint) -> int:
    """Returns how many runs one job has room for."""
    fitting = (site.lane_bytes - site.process_bytes - size.dataset_bytes) // size.run_bytes
    if size.host_frame_bytes:
        return min(fitting, (site.lane_host_bytes - ACCELERATED_WORKER_BYTES) // size.host_bytes)
    return fitting


def needs_frames_on_host(runs: int, lanes: int | None, site: Site, size: Footprint) -> bool:
    """Returns whether the runs overfill their accelerators, and more would fit that way."""
    if not (site.machine.accelerators and size.frame_bytes):
        return False
    beside = runs_in_a_lane(site, size.with_frames_beside_accelerator())
    return runs_in_a_lane(site, size) < min(math.ceil(runs / (lanes or 1)), beside)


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
    needed, free = size.stack_bytes(width), site.most_bytes
    buffers, simulators = width * size.buffer_bytes, width * size.simulator_bytes
    learning = needed - buffers - simulators - size.dataset_bytes
    shares = {
        "hidden_dims, --batch_size or --diagnostics_samples": learning,
        "--replay_buffer_size": buffers,
        "--n_trajectories": size.dataset_bytes,
        "--num_envs": simulators,
    }
    if needed <= free:
        needed, free = width * size.host_bytes, site.host_bytes
        shares = {
            "--num_envs": size.host_simulator_bytes,
            "--replay_buffer_size": size.host_frame_bytes,
        }
    if needed <= free:
        return
    remedy = (
        f"Lower {max(shares, key=shares.__getitem__)}{', or --vmap_width' if width > 1 else ''}."
    )
    if (limit := site.machine.process_limit) and free == limit.worker_room:
        cause = f"{limit.command} allows a process {limit.size / 2**30:,.1f} GiB"
        if not free:
            raise UserError(f"{cause}, which is too little for JAX itself. Raise that limit.")
        remedy = f"{cause}, and JAX takes a part. {remedy[:-1]}, or raise that limit."
    raise UserError(
        f"A stack of {label or plural(width, 'run')} needs {needed:,} bytes "
        f"({needed / 2**30:,.1f} GiB), but only {free / 2**30:,.1f} GiB are free. {remedy}"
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
        room = min(site.total_bytes // lanes, site.most_bytes)
    # Enough jobs to keep all lanes busy to the end, and no more, since each has to start up.
    even = 1 if families >= EVEN_ENOUGH * lanes else lanes // math.gcd(lanes, families)
    for count in [*range(even, stacks, even), stacks]:
        shares = _dealt(kinds, count)
        on_host = max(sum(stack.host_bytes for stack in share) for share in shares)
        if fixed_bytes + max(map(memory_of, shares)) <= room and on_host <= site.lane_host_bytes:
            break
    each = stacks // count
    if is_elastic and count == lanes and each < EVEN_ENOUGH:
        # Five stacks dealt 3 and 2 leave a core idle for a third of the time. With a job for each
        # leftover stack, the kernel shares the cores out, and all jobs end together.
        shares += [[share.pop()] for share in shares if len(share) > each]
    return shares


def peak_bytes(
    stacks: Sequence[PlannedStack], site: Site, dataset_bytes: int, loading_bytes: int
) -> tuple[int, int]:
    """Returns the most that a job takes of the memory in which it trains, and of the host's.

    Args:
        stacks: The job's stacks.
        site: Where the job runs.
        dataset_bytes: The transitions that the job holds for itself.
        loading_bytes: What reading its dataset takes, before there is any stack.
    """
    training = dataset_bytes + memory_of(stacks)
    if not site.machine.accelerators:
        peak = WORKER_BYTES + max(training, loading_bytes)
        return peak, peak
    # What is on an accelerator passes through the host, when it is loaded or saved.
    on_host = training + sum(stack.host_bytes for stack in stacks)
    return training, ACCELERATED_WORKER_BYTES + max(on_host, loading_bytes)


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
