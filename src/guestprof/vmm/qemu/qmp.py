"""A small blocking QMP client that keeps track of whether the guest runs."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.host.watchdog import cleanup_plan
from guestprof.vmm.qemu.link import Link

_RESUME = cleanup_plan(send=b'{"execute": "cont"}\n')

# Run states that only a reset leads out of.
_FINAL_STATES = ("shutdown", "guest-panicked", "internal-error")


class Qmp:
    def __init__(self, link: Link, received: bytes) -> None:
        """`received` is the start of the greeting."""
        self.link = link
        self._text = received.decode(errors="replace")
        self._decoder = json.JSONDecoder()
        self._state_is_known = False
        self._state = ""
        if "QMP" not in self._next_message():
            raise GuestprofError(
                f"{link.address} speaks JSON, but not QMP.", "Give the socket of QEMU's -qmp flag."
            )
        self.execute("qmp_capabilities")

    def execute(self, command: str, arguments: dict[str, str] | None = None) -> Any:
        request = {"execute": command, "arguments": arguments or {}}
        self.link.send(json.dumps(request).encode() + b"\n")
        while True:
            message = self._next_message()
            if "return" in message:
                return message["return"]
            if "error" in message:
                raise GuestprofError(f"QEMU refused `{command}`: {message['error'].get('desc')}.")

    def human(self, command: str) -> str:
        return str(self.execute("human-monitor-command", {"command-line": command}))

    def drain(self) -> None:
        """Take in the events that have come, without waiting."""
        self._text += self.link.poll().decode(errors="replace")
        while self._take_message() is not None:
            pass

    def run_state(self) -> str:
        """Asks QEMU only if an event has cast doubt on its last answer."""
        if not self._state_is_known:
            self._state_is_known = True
            self._state = self.execute("query-status")["status"]
        return self._state

    def is_running(self) -> bool:
        state = self.run_state()
        if state in _FINAL_STATES:
            raise GuestGoneError(f"The guest has stopped for good ({state}).")
        return state in ("running", "suspended")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Stop the guest, and afterwards leave it as it was."""
        self._state_is_known = False
        if self.run_state() != "running":
            yield
            return
        self.link.watchdog.arm(_RESUME)
        self.execute("stop")
        try:
            yield
        finally:
            self.execute("cont")
            self.link.watchdog.disarm()

    def _next_message(self) -> dict[str, Any]:
        while (message := self._take_message()) is None:
            self._text += self.link.receive().decode(errors="replace")
        return message

    def _take_message(self) -> dict[str, Any] | None:
        # Not by lines, since -qmp-pretty spreads a message over many.
        text = self._text.lstrip()
        try:
            message, end = self._decoder.raw_decode(text)
        except ValueError:
            return None
        self._text = text[end:]
        if not isinstance(message, dict):
            return {}
        if message.get("event") in ("STOP", "RESUME", "RESET", "SHUTDOWN"):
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
