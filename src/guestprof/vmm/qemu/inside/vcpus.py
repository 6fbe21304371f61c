"""Where the library finds the vCPUs' registers, and what the values that it reads there mean."""

from abc import ABC, abstractmethod

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.machine import CpuState
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.inside.modes import Modes, emulated_modes
from guestprof.vmm.qemu.inside.plan import Field, Vcpu
from guestprof.vmm.qemu.inside.records import Values
from guestprof.vmm.qemu.layout import LayoutFinder


class Vcpus(ABC):
    """The vCPUs of one guest. `find` sets what goes into a plan."""

    modes: Modes
    fields: list[Field]
    vcpus: list[Vcpu]
    # The size of the PC in a translated block, if that is the only place that has the present one.
    block_pc_size = 0
    # Whether some fields are still to be found, once the guest uses them.
    may_lack_fields = False

    @abstractmethod
    def find(self) -> None:
        """Find the vCPUs that the guest has now. Raises UnavailableError if that fails."""

    @abstractmethod
    def state(self, values: Values) -> CpuState:
        """Return the state for the values that the library has read."""

    @abstractmethod
    def states_now(self) -> list[CpuState]:
        """Return the state of each vCPU, without the library's help."""

    def lacks_fields(self, state: CpuState) -> bool:
        """Return whether a state is incomplete, since the guest now uses fields not yet found."""
        return False

    def find_more_fields(self) -> None:  # noqa: B027
        """Find the fields that `lacks_fields` has missed."""


class EmulatedVcpus(Vcpus):
    """Under TCG the registers are in QEMU's memory, where `layout.py` finds them."""

    def __init__(self, guest: QemuGuest, memory: GuestMemory) -> None:
        self._guest, self._memory, self._cpu = guest, memory, guest.vm.cpu
        self.modes = emulated_modes(self._cpu)

    def find(self) -> None:
        vm = self._guest.vm
        self._finder = LayoutFinder(vm, self._guest.process, self._memory, needs_pc=False)
        if not self._finder.pc_is_current and len(set(vm.threads)) < len(vm.threads):
            raise UnavailableError(
                "This QEMU does not keep the PC up to date in its memory, and runs several vCPUs "
                "on one thread.",
                "Use QEMU 8.1 or later.",
            )
        self.find_more_fields()

    def find_more_fields(self) -> None:
        guest, vm = self._guest, self._guest.vm
        with guest.searching():
            self._layouts = self._finder.find(lambda: guest.registers_held({}))
        # All have the same offsets, but a field that is not reported may be found in only some.
        self._layout = max(self._layouts, key=lambda each: each.registers.size)
        self.may_lack_fields = bool(self._layout.missing)
        self.fields = [Field(*place) for place in self._layout.places()]
        self.fields += [Field(0, 0)] * (self.modes.value_count - len(self.fields))
        # vCPUs of another architecture come last, and have no layout.
        bases = (each.halted_at for each in self._layouts)
        self.vcpus = [Vcpu(*each) for each in zip(vm.numbers, vm.threads, bases, strict=False)]
        if not self._finder.pc_is_current:
            self.block_pc_size = 8 if vm.cpu.target.endswith("64") else 4

    def state(self, values: Values) -> CpuState:
        return self._cpu.state_from_process(values)

    def states_now(self) -> list[CpuState]:
        readings = [layout.read(self._guest.process.read) for layout in self._layouts]
        if None in readings:
            raise GuestGoneError
        return [self.state(values) for values in readings if values]

    def lacks_fields(self, state: CpuState) -> bool:
        layout = self._layout
        return bool(layout.missing) and (
            not layout.registers.size or self._cpu.uses_every_group(state)
        )
