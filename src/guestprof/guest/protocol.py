"""What guestprof needs of a guest. Each virtual machine monitor (VMM) has a class that offers it.

`GuestView` is enough to read a guest while it runs. `Guest` adds what only the one owner of the
connection may do: stop the guest, follow whether it runs, and close.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from guestprof.arch.descriptor import Cpu
from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.guest.metrics import Table, VmmFamily
from guestprof.machine import CpuState, Paging


class GuestInfo(NamedTuple):
    """The facts about a guest that are known once it has been opened."""

    # The name of its descriptor in `arch`.
    cpu: str
    vcpus: int
    # "tcg", "kvm", or "hardware" for any other accelerator.
    accelerator: str
    vmm_version: str = ""
    # The VMM's process and its thread for each vCPU. `pid` is None if it is not in sight from here.
    pid: int | None = None
    vcpu_threads: tuple[int, ...] = ()
    # The file that the VMM was told to boot, if that is known.
    kernel: Path | None = None
    # How to resume it, if it was found paused as a guestprof that was killed might have left it.
    how_to_resume: str = ""
    # Every image and disk that it was started with, `kernel` first, and the folder it started in.
    boot_files: tuple[Path, ...] = ()
    folder: Path | None = None
    # What messages call the VMM.
    vmm_name: str = ""


class ClockRates(NamedTuple):
    """What the VMM states about the guest's clocks. A rate is None where it states none."""

    # Whether the guest's time advances with its instructions, and not with the host's time.
    counts_instructions: bool = False
    # The platform's timer, which RISC-V's `time` register shows.
    timer_hz: int | None = None
    # x86's time-stamp counter under hardware acceleration.
    tsc_hz: int | None = None


class HasFileno(Protocol):
    """Anything that `select` can wait for."""

    def fileno(self) -> int: ...


class GuestView(Protocol):
    """A guest that can be read: through a connection of our own, or through a sampler's."""

    info: GuestInfo
    cpu: Cpu

    @property
    def memory_is_slow(self) -> bool:
        """Whether memory has to be asked for over a socket, and cannot just be read."""
        return False

    @property
    def states_need_stop(self) -> bool:
        """Whether `states` stops the guest for a moment."""
        return False

    def states(self) -> list[CpuState]:
        """Return the registers of each vCPU."""

    def states_with_special_registers(self) -> list[tuple[CpuState, Mapping[str, int]]]:
        """As `states`, with those of the registers in `arch.register_names` that a state lacks."""
        return [(each, {}) for each in self.states()]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Return memory, up to the first byte that is not mapped to RAM or ROM."""

    def reading(self) -> AbstractContextManager[object]:
        """Group calls of `read`, so that they share one stop where each would need its own."""
        return nullcontext()

    def searching(self) -> AbstractContextManager[object]:
        """Group calls of `states`. At the end, whatever they took from a debugger is given back."""
        return nullcontext()

    def vmm_metrics(self, family: VmmFamily) -> Table:
        """Return what the VMM has counted so far. The table is empty if it keeps no such family."""
        return {}


class Guest(GuestView, Protocol):
    """A guest to which we have a connection of our own. It is always left as it was found."""

    @property
    def memory(self) -> GuestMemory:
        """The guest's memory, as it was mapped a moment ago."""

    @property
    def reads_need_stop(self) -> bool:
        """Whether `read` stops the guest for a moment."""
        return False

    @property
    def reports_resuming(self) -> bool:
        """Whether `is_running` becomes true again when someone else resumes the guest."""
        return True

    def stopped(self) -> AbstractContextManager[str]:
        """Keep every vCPU stopped for the block, with `memory` up to date.

        The value is the state that the guest was found in, such as "running" or "paused".
        Raises GuestMovedError after the block if someone else may have resumed it meanwhile.
        """

    @property
    def stop_is_exact(self) -> bool:
        """Within `stopped`, whether the registers are those of one instruction.

        If not, each PC is only the start of the translated block that its vCPU is somewhere in.
        """
        return True

    def run_to(
        self,
        addresses: Collection[int],
        is_wanted: Callable[[CpuState], bool],
        is_cancelled: Callable[[], bool],
    ) -> bool:
        """Run a paused guest until a vCPU is at one of the addresses in a state that is wanted.

        Returns false if cancelled first. The guest is left paused, and is never written to.
        """
        raise UnavailableError("This kind of guest cannot be run to an address.")

    def end_recording_at(self, entries: Mapping[int, bytes]) -> None:
        """Have a recording of a guest that waits at reset end where it runs any of this code."""
        raise UnavailableError("--stop-at needs an emulated guest (TCG).", "Use --stop-on.")

    def is_running(self) -> bool:
        """Return whether the guest ran as of the last `take_events`.

        Raises GuestGoneError if it has shut down or panicked.
        """

    @property
    def vcpu_numbers(self) -> Sequence[int]:
        """The VMM's number for each vCPU, as of the last `refresh_vcpus`. They may have gaps."""
        return range(self.info.vcpus)

    def refresh_vcpus(self, *, at_once: bool = False) -> bool:
        """Return whether a vCPU has been plugged in or taken out since the last call.

        It is cheap to call often, as the VMM is asked only now and then, unless `at_once` is set.
        """
        return False

    def is_suspended(self) -> bool:
        """Return whether the VMM's own process is stopped, as by Ctrl-Z, and so cannot answer."""
        return False

    def event_sources(self) -> Sequence[HasFileno]:
        """Return what becomes readable when `take_events` has something to do."""
        return ()

    def take_events(self) -> None:
        """Take in what the VMM has said by itself, without waiting."""
        return

    def clock_rates(self) -> ClockRates:
        """Return what the VMM states about the guest's clocks."""
        return ClockRates()

    def close(self) -> None:
        """Let go of the guest."""
