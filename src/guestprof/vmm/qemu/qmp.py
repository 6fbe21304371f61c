"""A small blocking QMP client that keeps track of whether the guest runs."""

import json
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from guestprof.errors import GuestBusyError, GuestGoneError, GuestprofError
from guestprof.host.watchdog import Veto, cleanup_plan
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S, Link
from guestprof.vmm.qemu.migration import is_under_way, migrating_error
from guestprof.vmm.qemu.migration_delay import MigrationDelay

_RESUME = cleanup_plan(
    send=b'{"execute": "cont"}\n',
    unless=Veto(
        question=b'{"execute": "query-status"}{"execute": "query-name", "id": "watchdog"}\n',
        end=b'"watchdog"',
        # The states are "finish-migrate" and "postmigrate".
        objection=b'migrate"',
    ),
)

# Run states in which the guest has ended. `cont` refuses the first and the last.
# Source (7.2, 10.0, 11.1): runstate_needs_reset in system/runstate.c.
_FINAL_STATES = ("shutdown", "guest-panicked", "internal-error")
# The states of a guest that we have stopped. A reset meanwhile makes it the second.
# Source (7.2, 10.0, 11.1): main_loop_should_exit in system/runstate.c.
_OUR_PAUSE = ("paused", "prelaunch")


class Qmp:
    """A client of the QEMU Machine Protocol. `received` is what has come of the greeting so far."""

    def __init__(self, link: Link, received: bytes) -> None:
        self.link = link
        self.migration_delay = MigrationDelay(link.process)
        self._text = received.decode(errors="replace")
        self._decoder = json.JSONDecoder()
        self._state_is_known = False
        self._state = ""
        self.devices_removed = 0
        # How often the guest has been resumed, by anyone, since we connected.
        self.resumes = 0
        if "QMP" not in self._next_message():
            raise GuestprofError(
                f"{link.address} speaks JSON, but not QMP.", "Give the socket of QEMU's -qmp flag."
            )
        self.execute("qmp_capabilities")

    def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        """Run a command and return its result. Raises GuestprofError if QEMU refuses it."""
        request = {"execute": command, "arguments": arguments or {}}
        self.link.send(json.dumps(request).encode() + b"\n")
        while True:
            message = self._next_message()
            if "return" in message:
                return message["return"]
            if "error" in message:
                raise GuestprofError(f"QEMU refused `{command}`: {message['error'].get('desc')}.")

    def hmp(self, command: str) -> str:
        """Run a command of the human monitor (HMP), and return what it prints."""
        return str(self.execute("human-monitor-command", {"command-line": command}))

    def drain(self) -> None:
        """Take in the events that have come, without waiting."""
        self._text += self.link.poll().decode(errors="replace")
        while self._take_message() is not None:
            pass

    def run_state(self) -> str:
        """Return the run state, such as "running". QEMU is asked only if that may have changed."""
        if not self._state_is_known:
            self._state_is_known = True
            self._state = self.execute("query-status")["status"]
        return self._state

    def is_running(self) -> bool:
        """Return whether the guest runs or sleeps by its own choice. Raises once it has ended."""
        state = self.run_state()
        if state in _FINAL_STATES:
            raise GuestGoneError(f"The guest has stopped for good ({state}).")
        return state in ("running", "suspended")

    def current_run_state(self) -> str:
        """Return the run state, asking QEMU even if no event has told of a change."""
        self._state_is_known = False
        return self.run_state()

    def is_migrating(self) -> bool:
        """Return whether a migration has begun and not yet ended."""
        return is_under_way(self.execute("query-migrate").get("status"))

    def state_before_stop(self) -> str:
        """Return the run state. Raises GuestBusyError if the guest runs and must not be stopped."""
        is_migrating = self.is_migrating()
        # Any event that came before that answer has been seen.
        state = self.run_state()
        if is_migrating and state == "running":
            raise migrating_error()
        return state

    def resume_own_stop(self) -> bool:
        """Resume a guest that we stopped, unless a migration has taken it. Return whether it runs.

        A migration that fails in its last stage goes back to the state that it found, which is our
        pause, so the end of that stage is waited for.
        Source (10.0, 11.1): migration_iteration_finish in migration/migration.c.
        """
        deadline = time.monotonic() + REPLY_TIMEOUT_S
        while time.monotonic() < deadline:
            state = self.current_run_state()
            if state in _OUR_PAUSE:
                try:
                    self.execute("cont")
                except GuestprofError:
                    if self.current_run_state() in _OUR_PAUSE:
                        raise
                    continue
                self._state, self._state_is_known = "running", True
                return True
            if state != "finish-migrate":
                return state == "running"
            time.sleep(0.005)
        return False

    @contextmanager
    def held(self, has_debugger: Callable[[], bool]) -> Iterator[None]:
        """Stop the guest for the block, and afterwards leave it as it was.

        Raises GuestBusyError if it is migrating, or if a debugger would see the stop. A debugger
        that attaches meanwhile expects the guest to be stopped, so then it is left so.
        """
        with self.migration_delay.applied():
            if self.state_before_stop() != "running":
                yield
                return
            if has_debugger():
                raise GuestBusyError(
                    "A debugger has let the guest run, and would see a stop.",
                    "Interrupt the guest in the debugger first.",
                )
            self.link.watchdog.arm(_RESUME)
            self.execute("stop")
            try:
                yield
            finally:
                if not has_debugger():
                    self.resume_own_stop()
                self.link.watchdog.disarm()

    def _next_message(self) -> dict[str, Any]:
        while (message := self._take_message()) is None:
            self._text += self.link.receive().decode(errors="replace")
        return message

    def _take_message(self) -> dict[str, Any] | None:
        """Remove the first whole message from what has come, and return it. None if none has."""
        # Not by lines, since -qmp-pretty spreads a message over many.
        text = self._text.lstrip()
        try:
            message, end = self._decoder.raw_decode(text)
        except ValueError:
            return None
        self._text = text[end:]
        if not isinstance(message, dict):
            return {}
        self.devices_removed += message.get("event") == "DEVICE_DELETED"
        self.resumes += message.get("event") == "RESUME"
        if message.get("event") in ("STOP", "RESUME", "RESET", "SHUTDOWN", "SUSPEND", "WAKEUP"):
            self._state_is_known = False
        return message


def execute_once(path: Path, commands: list[str], is_cancelled: Callable[[], bool]) -> bool:
    """Connect, run commands that take no arguments, and return whether QEMU answered them all.

    Unlike `Qmp`, this has no watchdog, and waits for as long as `is_cancelled` is false.
    """
    requests = [json.dumps({"execute": each}) for each in ("qmp_capabilities", *commands)]
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(0.05)
        connection.connect(str(path))
        connection.sendall("\n".join([*requests, ""]).encode())
        heard = b""
        while heard.count(b'{"return"') + heard.count(b'{"error"') < len(requests):
            try:
                if not (data := connection.recv(65536)):
                    return False
                heard += data
            except TimeoutError:
                if is_cancelled():
                    return False
        return True
    return False
