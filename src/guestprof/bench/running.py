"""Puts the agent on one system, runs it there, and removes it again."""

import logging
import platform
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from guestprof.bench.building import cached_agent, strip_program, target_for
from guestprof.bench.lines import AgentError, LineReader, Message
from guestprof.bench.model import Side
from guestprof.errors import GuestprofError
from guestprof.notices import Notify, info
from guestprof.shell.local import LocalShell
from guestprof.shell.serial import SerialShell
from guestprof.shell.shell import Shell, last_line, quote_path

_logger = logging.getLogger(__name__)

# The flags for one run in which the agent says `start` and `stop` round each row's timed work.
ONE_MARKED_RUN = ("--runs", "1", "--warmup", "0", "--marks")

_CLEAN_UP_TIMEOUT_S = 5
# A shell's exit statuses for a program that cannot be executed, and for one that is not found.
_CANNOT_RUN = (126, 127)
# After a line of one of these kinds, an agent with --paced waits for a line of input.
_WAITS_AFTER = ("begin", "start", "stop")


class Agent(NamedTuple):
    """The agent on one system, ready to run."""

    shell: Shell
    # Its path on that system, quoted for the shell.
    command: str
    # The build on this machine that it is a copy of, which has its symbols. None if it was given.
    built: Path | None = None

    def run(
        self,
        arguments: Sequence[str],
        side: Side,
        timeout: float,
        on_message: Callable[[Message], None],
    ) -> None:
        """Run the agent once, and add each row to `side` as it finishes.

        The agent waits at `begin`, `start` and `stop` until `on_message` has returned. It may be
        silent for at most `timeout` seconds.
        """
        reader = LineReader(side)
        place = self.shell.name
        has_ended = False
        # Without `exec`, a signal for the job would end only its shell.
        command = f"exec {self.command} {shlex.join(arguments)} --paced"
        with self.shell.start(command, keep_stdin=True) as job:
            for line in job.lines(timeout):
                damaged_before = reader.damaged
                if message := reader.feed(line):
                    if failure := message.failure(place):
                        raise failure
                    has_ended |= message.kind == "end"
                    on_message(message)
                # The agent may be waiting after a line that a console has damaged, too.
                if (message and message.kind in _WAITS_AFTER) or reader.damaged > damaged_before:
                    job.send_newline()
        if not has_ended:
            reason = last_line(job.errors) or f"exit status {job.status}"
            remedy = "Give --agent one that was built for it." if job.status in _CANNOT_RUN else ""
            raise AgentError(f"The agent on {place} did not finish: {reason}", remedy)


@contextmanager
def agent_on(shell: Shell, given: str | None, notify: Notify) -> Iterator[Agent]:
    """Provide an agent on a shell's system for the length of a `with` block.

    `given` is the path of one that is there already. Without it, one is built for that system, and
    a guest gets a copy that is removed when the block ends.
    """
    is_local = isinstance(shell, LocalShell)
    if given:
        # The shell would look for a bare name only in PATH.
        if is_local and "/" not in given and Path(given).exists():
            given = f"./{given}"
        _logger.debug("The agent on %s is %s, which was given.", shell.name, given)
        yield Agent(shell, quote_path(given))
        return
    system, machine = (platform.system(), platform.machine()) if is_local else _uname(shell)
    target = target_for(system, machine)
    _logger.debug("%s is %s on %s.", shell.name, system, machine)
    building = f"Building the agent for {target or system}, once. It may take minutes."
    built = cached_agent(target, on_build=lambda: notify(info("building-agent", building)))
    if is_local:
        yield Agent(shell, quote_path(str(built)), built)
        return
    if isinstance(shell, SerialShell):
        text = "Typing the agent into the console."
        notify(info("typing-agent", text, "--agent PATH names one that is in the image."))
    # Only a build for a named target is known to be an ELF file.
    program = strip_program(built.read_bytes()) if target else built.read_bytes()
    with _temporary_copy(shell, program, notify) as copy:
        yield Agent(shell, quote_path(copy), built)


def _uname(shell: Shell) -> tuple[str, str]:
    """Return a guest's system and CPU, as `uname` names them."""
    # The last line is taken, because a console's noise may come before it.
    system, machine = (
        last_line(shell.check(f"uname {flag}", "learn what the system is").text)
        for flag in ("-s", "-m")
    )
    # A small `uname` prints the system's name whatever the flag.
    is_cpu_known = machine not in ("", system)
    return system or "an unknown system", machine if is_cpu_known else "an unknown CPU"


@contextmanager
def _temporary_copy(shell: Shell, program: bytes, notify: Notify) -> Iterator[str]:
    """Copy the agent into a new private folder of a guest, give its path, and then remove both."""
    temporary = shell.check('echo "${TMPDIR:-/tmp}"', "find a place for the agent").text
    folder = f"{last_line(temporary)}/guestprof-{secrets.token_hex(6)}"
    copy = f"{folder}/guestprof-agent"
    shell.check(f"mkdir -m 700 {quote_path(folder)}", f"make {folder}")
    try:
        _logger.debug("Copying the agent (%d bytes) to %s on %s.", len(program), copy, shell.name)
        shell.put(program, copy)
        shell.check(f"chmod 700 {quote_path(copy)}", "make the agent runnable")
        yield copy
    finally:
        is_removed = False
        with suppress(GuestprofError):
            remove = f"rm -f {quote_path(copy)} && rmdir {quote_path(folder)}"
            is_removed = shell.run(remove, _CLEAN_UP_TIMEOUT_S).status == 0
        if not is_removed:
            notify(info("agent-left-behind", f"{folder} could not be removed from {shell.name}."))
