"""A running QEMU, as counters see it."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from guestprof.arch.descriptor import Cpu, MonitoredCpu
from guestprof.capture.snapshot import ctrl_z_put_off
from guestprof.errors import UnavailableError
from guestprof.guest.memory import (
    GuestMemory,
    memory_in_process,
    memory_through_monitor,
    memory_through_stub,
    open_process,
)
from guestprof.host.process import ProcessMemory
from guestprof.machine import CpuState, Paging
from guestprof.vmm.qemu.vm import Target, Vm

# Firmware changes the memory map.
_MAP_LIFE_S = 0.2


class Machine(Protocol):
    """Either a connection of our own, or the one that a recording's sampler has."""

    cpu: Cpu
    # The host's thread for each vCPU.
    threads: list[int]
    accelerator: str
    # None where QEMU's process is not in sight.
    pid: int | None
    kernel: Path | None
    has_qmp: bool

    @property
    def is_slow(self) -> bool:
        """Whether memory has to be asked for, and cannot just be read."""

    @property
    def looking_pauses(self) -> bool:
        """Whether `states` stops the guest for a moment."""

    def states(self) -> list[CpuState]: ...

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """RAM alone, up to the first byte that is not mapped to it."""

    def reading(self) -> AbstractContextManager[object]:
        """Goes round reads. Where each would need a stop, they share one."""

    def searching(self) -> AbstractContextManager[object]:
        """Goes round calls of `states`."""

    def query(self, command: str, arguments: dict[str, str] | None = None) -> Any: ...

    def human(self, command: str) -> str: ...


def _undisturbed() -> AbstractContextManager[object]:
    is_main = threading.current_thread() is threading.main_thread()
    return ctrl_z_put_off() if is_main else nullcontext()


class Connection:
    """Memory comes from QEMU's process, else the monitor, and only else through a stop."""

    def __init__(self, target: Target) -> None:
        with _undisturbed():  # Connecting to a stub is a hold.
            vm = self.vm = Vm(target)
            vm.release_stub()
        self.cpu, self.threads, self.accelerator = vm.cpu, vm.threads, vm.accelerator
        self.pid = vm.local.pid if vm.local else None
        self.kernel = vm.local.arguments.kernel if vm.local else None
        self.has_qmp = vm.qmp is not None
        self._process: ProcessMemory | None = None
        self._memory: GuestMemory | None = None
        self._map_expiry = 0.0

    def _open_memory(self) -> GuestMemory:
        vm = self.vm
        self._map_expiry = time.monotonic() + _MAP_LIFE_S
        with _undisturbed(), nullcontext() if vm.qmp else vm.held():
            with suppress(UnavailableError):
                self._process = self._process or open_process(vm)
                return memory_in_process(vm, self._process)
            return memory_through_monitor(vm) if vm.qmp else memory_through_stub(vm)

    @property
    def memory(self) -> GuestMemory:
        self._memory = self._memory or self._open_memory()
        return self._memory

    @property
    def is_slow(self) -> bool:
        return self.memory.is_slow

    @property
    def looking_pauses(self) -> bool:
        return not (self.has_qmp and isinstance(self.cpu, MonitoredCpu))

    def states(self) -> list[CpuState]:
        if time.monotonic() > self._map_expiry:
            self._memory = self._open_memory()
        with _undisturbed():
            return [state for _, state in self.vm.observe()]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self.memory.read(space, address, size)

    def reading(self) -> AbstractContextManager[object]:
        return self._held() if not self.has_qmp and self.is_slow else nullcontext()

    @contextmanager
    def _held(self) -> Iterator[None]:
        with _undisturbed(), self.vm.held():
            yield

    @contextmanager
    def searching(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.vm.release_stub()

    def query(self, command: str, arguments: dict[str, str] | None = None) -> Any:
        assert self.vm.qmp
        return self.vm.qmp.execute(command, arguments)

    def human(self, command: str) -> str:
        with _undisturbed():
            return self.vm.human(command)

    def close(self) -> None:
        if self._process:
            self._process.close()
        self.vm.close()
