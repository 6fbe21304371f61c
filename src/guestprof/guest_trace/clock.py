"""How fast the guest's clock ticks."""

import ctypes
import mmap
import platform
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.guest.protocol import ClockRates, Guest
from guestprof.guest_trace.instrumented import Clock
from guestprof.notices import Notice

# rdtsc; shl $32, %rdx; or %rdx, %rax; ret
_READ_HOST_COUNTER = bytes.fromhex("0f31 48c1e220 4809d0 c3")
_CALIBRATION_S = 0.02
_MARKS_KEPT = 32
_WIDEST_BOUNDS, _NOTABLE_DIFFERENCE = 0.02, 0.05


class Rate(NamedTuple):
    """Ticks a second, with a phrase that says how that is known."""

    hz: float
    source: str


class _Mark(NamedTuple):
    """Events from `first` to `last` on the guest's clock came within these host times."""

    not_before: float
    first: int
    last: int
    not_after: float


class GuestClock:
    """The rate of the guest's clock: as it was given or stated, or else as measured by the host's.

    Making one raises if the rate is not known and cannot be measured.
    """

    def __init__(self, machine: Guest, kind: Clock, given: Rate | None) -> None:
        stated = machine.clock_rates()
        self._known = given or _known_to_vmm(machine, kind, stated)
        # The guest's clock stands still while we hold it.
        self._follows_host = not (stated.counts_instructions or machine.reads_need_stop)
        self._marks: list[_Mark] = []
        self._least, self._most = 0.0, float("inf")
        if not (self._known or self._follows_host or kind is Clock.ARM):
            raise _unknown("and it cannot be measured under -icount or through a distant stub")

    def state(self, hz: int) -> None:
        """Take the rate that the CPU states, unless that is 0 or one is known already."""
        if hz and not self._known:
            self._known = Rate(hz, "as the CPU states")

    def observe(self, not_before: float, first: int, last: int, not_after: float) -> None:
        """Note a `_Mark`. With each earlier one, it bounds the rate from both sides."""
        for earlier in self._marks:
            longest, shortest = not_after - earlier.not_before, not_before - earlier.not_after
            self._least = max(self._least, (last - earlier.first - 1) / longest)
            if shortest > 0:
                self._most = min(self._most, (first - earlier.last + 1) / shortest)
        if len(self._marks) < _MARKS_KEPT:
            self._marks.append(_Mark(not_before, first, last, not_after))

    def note_pause(self) -> None:
        self._marks.clear()

    def _measured(self) -> Rate | None:
        least, most = self._least, self._most
        if not self._follows_host or abs(most - least) > _WIDEST_BOUNDS * least or not least:
            return None
        error = max(abs(most - least) / (most + least), 1e-4)
        return Rate((least + most) / 2, f"measured against the host's to within {error:.2%}")

    @property
    def is_known(self) -> bool:
        return bool(self._known or self._measured())

    @property
    def rate(self) -> Rate:
        if rate := self._known or self._measured():
            return rate
        raise _unknown("and too few events came during the trace to measure it")

    def notices(self) -> list[Notice]:
        """Return a warning if the rate that was measured contradicts the one that is used."""
        known, measured = self._known, self._measured()
        if not (known and measured and abs(measured.hz / known.hz - 1) > _NOTABLE_DIFFERENCE):
            return []
        text = (
            f"The guest's clock was taken to tick at {known.hz:,.0f} Hz, {known.source}, but ran "
            f"at {measured.hz:,.0f} Hz by the host's. Unless the guest was being stopped, all "
            "times are wrong: give the right rate with --clock-hz."
        )
        return [Notice("clock-rate-differs", text)]


def _unknown(reason: str) -> GuestprofError:
    return GuestprofError(
        f"The rate of the guest's clock is not known, {reason}.",
        "Give it with --clock-hz, or define GUESTPROF_CLOCK_HZ.",
    )


def _known_to_vmm(machine: Guest, kind: Clock, stated: ClockRates) -> Rate | None:
    if kind is Clock.RISCV and stated.timer_hz:
        return Rate(stated.timer_hz, "as QEMU's timer states")
    if kind is not Clock.X86:
        return None
    if stated.counts_instructions:
        return Rate(1e9, "as always under -icount")
    if machine.info.accelerator == "tcg":
        hz = _host_counter_hz() if machine.info.pid else None
        return Rate(hz, "as the host's own counter does") if hz else None
    return Rate(stated.tsc_hz, "as QEMU states") if stated.tsc_hz else None


def _host_counter_hz() -> float | None:
    """Measure the rate of an x86 host's time-stamp counter, which Linux does not publish.

    TCG hands that counter to an x86 guest.
    """
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return None
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    with suppress(OSError), mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, access) as page:
        page.write(_READ_HOST_COUNTER)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        read = ctypes.PYFUNCTYPE(ctypes.c_uint64)(address)

        def moment() -> tuple[int, int]:
            """Return the least disturbed of several readings of both clocks."""
            takes = [(read(), time.monotonic_ns(), read()) for _ in range(20)]
            before, now, after = min(takes, key=lambda each: each[2] - each[0])
            return (before + after) // 2, now

        first, start = moment()
        time.sleep(_CALIBRATION_S)
        last, end = moment()
        return 1e9 * (last - first) / (end - start)
    return None
