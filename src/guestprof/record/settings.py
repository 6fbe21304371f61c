"""What to record, and whom to tell about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from guestprof.capture.messages import Attached, Tally
from guestprof.files import DEFAULT_RECORDING
from guestprof.qemu.vm import Target


class ElfFile(NamedTuple):
    path: Path
    bias: int | None = None


@dataclass(frozen=True)
class Settings:
    """There is either a `target` to attach to, or a `command` that starts QEMU."""

    target: Target = field(default_factory=Target)
    command: Sequence[str] = ()
    files: Sequence[ElfFile] = ()
    symbol_lists: Sequence[ElfFile] = ()
    output: Path = DEFAULT_RECORDING
    engine: str = "auto"
    rate: float | None = None
    stacks: bool = True
    duration: float | None = None
    while_command: str | None = None
    start_on: str | None = None
    stop_on: str | None = None
    send: str | None = None
    keep_running: bool = False
    # Keep the launched guest's console off our own input and output.
    is_quiet: bool = False


class Observer:
    """Hears how a recording goes. This one ignores it all."""

    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        """The engine is chosen. `on_terminal` says that the guest's console has the terminal."""

    def progress(self, samples: int, tally: Tally) -> None:
        """Called many times a second."""

    def note(self, text: str) -> None:
        """Something that the user should know at once."""
