"""What to record, and whom to tell about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from guestprof.capture.messages import Attached, Batch, Ended, Reason, Tally
from guestprof.counters.spec import Spec
from guestprof.files import DEFAULT_RECORDING, GivenPath
from guestprof.guest.target import Target
from guestprof.machine import Paging
from guestprof.profile.model import Circumstances
from guestprof.profile.writer import RecordingWriter
from guestprof.shell.shell import Shell


class SampleSource(Protocol):
    """What a recorder asks of its sampler."""

    def order(self, message: object) -> None: ...

    def receive(self, timeout: float) -> Attached | Batch | Ended | None: ...

    def read(self, space: Paging | None, address: int, size: int) -> bytes: ...

    def close(self) -> None: ...


class Recording(Protocol):
    """What a session asks of its recorder. `Recorder` says in which order."""

    circumstances: Circumstances
    attached: Attached | None
    ended: Ended | None

    @property
    def samples(self) -> int: ...

    def attach(self, target: Target) -> None: ...

    def run(self) -> None: ...

    def finish(self, reason: Reason) -> None: ...

    def pump(self, timeout: float = ...) -> None: ...

    def let_go(self) -> None: ...

    def complete(self, warnings: Sequence[str] = ...) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Settings:
    """There is either a `target` to attach to, or a `command` that starts QEMU."""

    target: Target = field(default_factory=Target)
    command: Sequence[str] = ()
    files: Sequence[GivenPath] = ()
    symbol_lists: Sequence[GivenPath] = ()
    sysroot: Path | None = None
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
    counters: Sequence[Spec] = ()
    # For the counters of the provider `guest`. It stays the caller's to close.
    shell: Shell | None = None
    # Keep the launched guest's console off our own input and output.
    is_quiet: bool = False
    # In place of the sampler process, and of the file `output`.
    source: SampleSource | None = None
    writer: RecordingWriter | None = None


class Observer:
    """Hears how a recording goes. This one ignores it all."""

    def indexed(self, done: int, total: int) -> None:
        """Called for each new file in the sysroot, and once more at the end."""

    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        """The engine is chosen. `on_terminal` says that the guest's console has the terminal."""

    def progress(self, samples: int, tally: Tally) -> None:
        """Called many times a second."""

    def doubts(self, warnings: Sequence[str]) -> None:
        """The warnings that the recording would get if it ended now."""

    def note(self, text: str) -> None:
        """Something that the user should know at once."""
