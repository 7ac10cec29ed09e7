"""`jaxrl debug` repeats the update that made a run diverge."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli.flags import FlagParser
from jaxrl.config.flag_types import Seed, flag
from jaxrl.fields import checked


@dataclasses.dataclass(frozen=True)
class DebugSettings:
    seed: Seed | None = flag(None, "the run that diverged; needed only if several did")
    jit: bool = flag(True, "compile the update; with --nojit, print and breakpoint see values")
    env_name: str | None = flag(
        None, "the run's module:name environment, to show that you trust it"
    )


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl debug RESULTS [--seed SEED] [--nojit]",
        "Repeat alone the update that made a run NaN or infinite, and name the line that did it.",
        dataclasses.fields(DebugSettings),
    )
    parser.add_argument("folder", metavar="RESULTS", help="a result folder")
    given = parser.parse(arguments)
    folder = given.pop("folder")
    settings = checked(DebugSettings, given, "flag")

    from jaxrl.launch.runtime import adopt_this_process
    from jaxrl.policies.debugging import debug_run
    from jaxrl.storage.finding import result_folder
    from jaxrl.system.machine import this_machine

    # A worker's compiler options, without which a ReLU may swallow a NaN.
    threads = result_folder(folder).existing_config()["settings"].get("threads")
    adopt_this_process(this_machine(), threads)
    debug_run(folder, settings.seed, jit=settings.jit, env_name=settings.env_name)
    return 0
