"""What a job asks of Slurm: the user's `--slurm`, checked, with defaults for what it leaves out."""

import re
from collections.abc import Mapping
from typing import Any, Self

from jaxrl.errors import UserError
from jaxrl.system.machine import Machine

DEFAULTS: dict[str, Any] = {"time": 24 * 60, "job_name": "jaxrl", "signal_delay_s": 90}
MEMORY_MARGIN = 1.25, 2**30  # a factor on the estimate, and bytes on top
GPU_BYTES = 12 * 2**30  # what is planned for, since no GPU can be asked from a login node
# Slurm refuses two options of one group, so a default yields to any of them.
_CORES = ("cpus_per_task", "cpus_per_gpu")
_MEMORY = ("mem", "mem_per_cpu", "mem_per_gpu")
_REQUEUE = ("requeue", "no_requeue")
_TIME = re.compile(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})")


class SlurmParameters:
    """The parameters of submitit's `SlurmExecutor` for a study's jobs.

    A value of None leaves that option to the cluster, even if jaxrl has a default for it.
    """

    def __init__(self, named: Mapping[str, Any], additional: Mapping[str, Any]) -> None:
        self._named, self._additional = named, additional
        self._all = {**named, **additional}

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Reads the value of `--slurm`. Raises `UserError` if no job could train with it."""
        named = DEFAULTS | dict(given)
        others = named.pop("additional_parameters", None) or {}
        if not isinstance(others, Mapping):
            raise UserError("--slurm's additional_parameters must be a dict, as in {'nice': 10}.")
        additional = {str(key).replace("-", "_"): value for key, value in others.items()}
        if additional.get("requeue") is False:
            additional["no_requeue"] = True
        if (time := additional.pop("time", named["time"])) is not None:
            time = whole_minutes(time)
            delay = named["signal_delay_s"] = named["signal_delay_s"] or DEFAULTS["signal_delay_s"]
            if isinstance(delay, int) and 0 < 60 * time <= delay:
                raise UserError(
                    f"--slurm's time is {60 * time} s, and a job stops {delay} s before its limit "
                    "to save, so it would never train. Raise time, or lower signal_delay_s."
                )
        return cls(named | {"time": time}, additional)

    @property
    def uses_srun(self) -> bool:
        """Whether srun starts the task. Otherwise the batch script becomes the task itself."""
        return bool(self._named.get("use_srun", True) or self._named.get("teardown"))

    @property
    def machine(self) -> Machine:
        """What the planner may assume of the node that a job gets."""
        asked = {key: value for key, value in self._all.items() if value}
        cores = next((asked[key] for key in _CORES if key in asked), 1)
        if not str(cores).isdecimal():
            raise UserError(f"--slurm must ask for a whole number of cores, and not {cores!r}.")
        resources = [asked.get("gres"), asked.get("tres_per_task"), *asked]
        if any("gpu" in str(name) for name in resources):
            return Machine(int(cores), 0, "gpu", accelerators=1, accelerator_bytes=GPU_BYTES)
        return Machine(int(cores), free_bytes=0)

    def for_job(self, host_bytes: int) -> dict[str, Any]:
        """Returns the parameters for a job that is estimated to take `host_bytes`."""
        named = {**self._named, "use_srun": self.uses_srun}
        additional = {k: x for k, x in self._additional.items() if x is not None and x is not False}
        if self._all.keys().isdisjoint(_CORES):
            named["cpus_per_task"] = 1
        if self._all.keys().isdisjoint(_MEMORY):
            factor, extra = MEMORY_MARGIN
            named["mem"] = f"{int(factor * host_bytes + extra) // 2**20}M"
        if self._all.keys().isdisjoint(_REQUEUE):
            additional["requeue"] = True  # with JobRequeue=0, a job has to ask for that
        if self.uses_srun:  # the job ends with its script, which must therefore wait for the save
            named["setup"] = [*(named.get("setup") or ()), "trap : TERM"]
        else:  # only with "B:" does the warning of the time limit reach the script
            additional.setdefault("signal", f"B:USR2@{named['signal_delay_s']}")
        return named | {"additional_parameters": additional}


def whole_minutes(time: object) -> int:
    """Converts a time limit in any of sbatch's formats, rounding up as it does. 0 is no limit."""
    text = str(time).strip().removesuffix(".0")
    if text.lower() in ("unlimited", "infinite", "-1"):
        return 0
    if not (match := _TIME.fullmatch(text)):
        raise UserError(
            f"--slurm's time is {time!r}. Give whole minutes, as in 600, or text such as "
            "'10:00:00' or '2-12' (days and hours)."
        )
    numbers = [int(number) for number in match["clock"].split(":")]
    if match["days"] is None and len(numbers) < 3:  # minutes, or minutes and seconds
        numbers.insert(0, 0)
    hours, minutes, seconds = [*numbers, 0, 0][:3]
    return 60 * (24 * int(match["days"] or 0) + hours) + minutes + (seconds + 59) // 60
