"""The operation of `bench agent`, which builds the agent or writes out its source."""

import platform
import shlex
from dataclasses import dataclass
from pathlib import Path

from guestprof.bench import building
from guestprof.errors import UsageError
from guestprof.files import replace_file
from guestprof.notices import Notify, info
from guestprof.ops.bench.results import check_replaceable


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """Where the agent and its source go, of which one at least is needed, and how it is built."""

    destination: Path | None = None
    source_folder: Path | None = None
    # A target triple, or else a compiler's command line. With neither, it is for this machine.
    target: str | None = None
    compiler: str | None = None


def agent(options: AgentOptions, notify: Notify) -> None:
    """Write the agent's source, a build of it, or both."""
    if not (options.destination or options.source_folder) or (options.target and options.compiler):
        raise UsageError("Give -o FILE, with --target or --cc if need be, or --source DIR.")
    if folder := options.source_folder:
        building.write_source(folder)
        next_step = "Next: read agent.h there, and port portable.c."
        notify(info("agent-source-saved", f"Wrote {folder}.", next_step))
    if destination := options.destination:
        check_replaceable(destination, building.MARK)
        compiled = building.compile_agent(_compiler(options))
        for line in compiled.warnings.splitlines():
            notify(info("compiler-output", line))
        replace_file(destination, compiled.program, is_program=True)
        next_step = "Next: put it in the guest, and give --agent PATH."
        notify(info("agent-saved", f"Wrote {destination}.", next_step))


def _compiler(options: AgentOptions) -> list[str]:
    try:
        given = shlex.split(options.compiler or "")
    except ValueError as error:
        raise UsageError(f"--cc is not a command: {error}.") from error
    return given or building.compiler_for(
        options.target or building.target_for(platform.system(), platform.machine())
    )
