"""Running the agent on one system."""

import platform
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from guestprof.bench.building import cached_agent, loaded_part, target_for
from guestprof.bench.lines import AgentError, LineReader, Message, failure_of
from guestprof.bench.model import Side
from guestprof.errors import GuestprofError
from guestprof.shell.local import LocalShell
from guestprof.shell.serial import SerialShell
from guestprof.shell.shell import Shell, last_line, quote_path

_CLEAN_UP_TIMEOUT_S = 5
_CANNOT_RUN = (126, 127)


class Agent(NamedTuple):
    shell: Shell
    # As the shell is to be given it.
    command: str
    # Ours, of which that is a copy.
    built: Path | None = None

    def run(
        self, arguments: Sequence[str], side: Side, silence: float, hear: Callable[[Message], None]
    ) -> None:
        """Rows go to `side` as they finish. The agent waits at each mark until `hear` returns."""
        reader, place, has_ended = LineReader(side), self.shell.name, False
        # Without `exec`, a signal for the job would end only its shell.
        command = f"exec {self.command} {shlex.join(arguments)} --paced"
        with self.shell.start(command, keep_stdin=True) as job:
            for line in job.lines(silence):
                damaged, message = reader.damaged, reader.feed(line)
                if message and message.kind in ("error", "usage"):
                    raise failure_of(message, place)
                if message:
                    has_ended |= message.kind == "end"
                    hear(message)
                # A mark that a console has damaged may still be waited at.
                is_mark = message and message.kind in ("begin", "start", "stop")
                if is_mark or reader.damaged > damaged:
                    job.send_newline()
        if not has_ended:
            reason = last_line(job.errors) or f"exit status {job.status}"
            remedy = "Give --agent one that was built for it." * (job.status in _CANNOT_RUN)
            raise AgentError(f"The agent on {place} did not finish: {reason}", remedy)


@contextmanager
def agent_on(shell: Shell, given: str | None, note: Callable[[str], None]) -> Iterator[Agent]:
    """`given` is the path of one that is there already."""
    if given:
        is_here = isinstance(shell, LocalShell) and "/" not in given and Path(given).exists()
        yield Agent(shell, quote_path(f"./{given}" if is_here else given))
        return
    is_local = isinstance(shell, LocalShell)
    system, machine = platform.system(), platform.machine()
    if not is_local:
        said = shell.check("uname -sm", "learn what the system is").text.split()
        system, machine = ["an unknown system", "an unknown CPU", *said][-2:]
    target = target_for(system, machine)
    built = cached_agent(
        target,
        lambda: note(f"Building the agent for {target or system}, once. It may take minutes."),
    )
    if is_local:
        yield Agent(shell, quote_path(str(built)), built)
        return
    if isinstance(shell, SerialShell):
        note("Typing the agent into the console. --agent PATH names one that is in the image.")
    temporary = shell.check('echo "${TMPDIR:-/tmp}"', "find a place for the agent").text
    folder = f"{last_line(temporary)}/guestprof-{secrets.token_hex(6)}"
    copy = f"{folder}/guestprof-agent"
    shell.check(f"mkdir -m 700 {quote_path(folder)}", f"make {folder}")
    try:
        shell.put(loaded_part(built.read_bytes()) if target else built.read_bytes(), copy)
        shell.check(f"chmod 700 {quote_path(copy)}", "make the agent runnable")
        yield Agent(shell, quote_path(copy), built)
    finally:
        is_removed = False
        with suppress(GuestprofError):
            remove = f"rm -f {quote_path(copy)} && rmdir {quote_path(folder)}"
            is_removed = not shell.run(remove, _CLEAN_UP_TIMEOUT_S).status
        if not is_removed:
            note(f"{folder} could not be removed from {shell.name}.")
