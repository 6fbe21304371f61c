"""What the three ways of sampling have in common."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar

from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.surveyor import Surveyor
from guestprof.guest.memory import GuestMemory
from guestprof.machine import CpuState, Paging, Snapshot
from guestprof.vmm.qemu.vm import Vm


class Engine(ABC):
    """Making one raises UnavailableError if it cannot serve the guest."""

    name: ClassVar[str]
    default_rate: ClassVar[float]
    summary: ClassVar[str]
    memory: GuestMemory

    def __init__(self, vm: Vm, stacks: bool) -> None:
        self.vm = vm
        self.copier = StackCopier() if stacks else None
        self.surveyor = Surveyor(vm.cpu)
        # Summed over vCPUs.
        self.held_ns = 0
        with ExitStack() as resources:
            self._open(resources)
            self._resources = resources.pop_all()

    @abstractmethod
    def _open(self, resources: ExitStack) -> None: ...

    @abstractmethod
    def sample(self, time_ns: int) -> list[Snapshot]:
        """One snapshot for each vCPU that could be read. Empty if the guest turns out paused."""

    def states(self) -> list[CpuState]:
        # A survey's pages are handed over once, so they must not go with a sample that is dropped.
        was_on, self.surveyor.is_on = self.surveyor.is_on, False
        try:
            return [snapshot.state for snapshot in self.sample(0)]
        finally:
            self.surveyor.is_on = was_on

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Memory that does not change, such as code, while the guest runs."""
        return self.memory.read(space, address, size)

    def spare_cores(self) -> set[int]:
        """The host's cores on which work would not slow the guest. Empty if none are known."""
        return set()

    def tend(self) -> None:  # noqa: B027 - most engines have no chores
        """Called many times a second, whatever the rate."""

    def close(self) -> None:
        self._resources.close()
