"""Engine `kvm`: have KVM store a vCPU's registers where we see them, holding only its thread."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic_ns, sleep

from guestprof.capture.engine import PolledEngine, Tick
from guestprof.capture.source import Qualities
from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.scheduling import CoreChooser
from guestprof.machine import CpuState, Snapshot, StackCopy
from guestprof.notices import Notice
from guestprof.vmm.kvm.activity import host_activity
from guestprof.vmm.kvm.discovery import vcpu_descriptors
from guestprof.vmm.kvm.guest import KvmGuest
from guestprof.vmm.kvm.halting import is_halted
from guestprof.vmm.kvm.registers import cpu_state
from guestprof.vmm.kvm.run_page import Exit
from guestprof.vmm.kvm.vcpus import RunPages, VcpuThread, tend_all
from guestprof.vmm.qemu.devices import DeviceMap
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.link import while_waiting
from guestprof.vmm.qemu.memory import memory_in_process

# A vCPU's registers show once it has been held in KVM_RUN, and has run since. Sampling waits this
# long for that.
_FIRST_LOOKS_NS, _LOOK_EVERY_S = 100_000_000, 0.0005
# Those that have not been held there are followed for this long in all, and again at this interval.
_FOLLOW_S, _FOLLOW_EVERY_NS = 0.02, 2_000_000_000
# While a sample lacks memory, QEMU is asked this often whether it has more.
_MAP_AGAIN_AFTER_NS = 500_000_000
_NO_RAM_YET = Notice(
    "ram-not-found",
    "The guest's RAM had not been found when sampling began. Until it is, samples have no stack "
    "and no name, and a halted vCPU counts as busy.",
    "It is found by the guest's page tables or GDT, so not in real mode. --debug shows the search.",
)


class KvmEngine(PolledEngine[QemuGuest | KvmGuest]):
    """Interrupts one vCPU's thread with ptrace, which ends KVM_RUN, and copies its stack.

    If the VMM is serving an exit just then, the registers are those of that exit. So a sample is
    exact wherever it falls. A QEMU with a socket is asked where its RAM and devices are.
    """

    guest_type = (QemuGuest, KvmGuest)
    summary = "it holds one vCPU at a time, and KVM gives it the registers"
    default_rate = 500
    tells_host_activity = True

    @classmethod
    def why_not_meant_for(cls, guest: QemuGuest | KvmGuest) -> str | None:
        if guest.info.accelerator != "kvm" or guest.info.cpu not in ("x86_64", "i386"):
            return "It is for x86 guests under KVM."
        return None

    def _open(self, resources: ExitStack) -> None:
        self.qualities = Qualities(is_biased=False, is_exact=True)
        self._devices: DeviceMap | None = None
        self._vcpus: Callable[[], dict[int, VcpuThread]] = dict
        # The state that each vCPU had at its last sample.
        self._likely: dict[int, CpuState] = {}
        self._next_map_ns = self._next_follow_ns = 0
        self._vcpu_resources = resources.enter_context(ExitStack())
        guest = self.guest
        if isinstance(guest, QemuGuest):
            self.memory = memory_in_process(guest.vm, guest.process)
            # Without QMP, each question would stop the guest.
            self._devices = DeviceMap(guest.vm.hmp) if guest.vm.qmp else None
            resources.enter_context(while_waiting(lambda: tend_all(self._vcpus().values())))
        else:
            resources.enter_context(guest.tracing())
            self._vcpus = guest.traced_vcpus
            with suppress(UnavailableError):  # A guest that is paused may be resumed later.
                guest.exits()
            if not guest.has_found_ram:
                self.notices.append(_NO_RAM_YET)
        self.follow_vcpus()

    def follow_vcpus(self) -> None:
        guest, resources = self.guest, self._vcpu_resources
        resources.close()
        assert guest.info.pid
        if isinstance(guest, QemuGuest):
            threads = guest.vm.threads
            self._trace_qemu(guest.info.pid, dict(zip(guest.vm.numbers, threads, strict=True)))
        else:
            threads, self.memory = list(guest.threads.values()), guest.memory
            guest.traced_vcpus()
        self._cores = CoreChooser(guest.info.pid, threads)
        resources.callback(self._cores.close)

    def _trace_qemu(self, pid: int, threads: dict[int, int]) -> None:
        if not vcpu_descriptors(pid):
            raise UnavailableError("QEMU's vCPUs are not in sight.", "Run guestprof as its user.")
        resources, pages = self._vcpu_resources, RunPages(pid, "QEMU")
        vcpus: dict[int, VcpuThread] = {}
        self._vcpus = lambda: vcpus
        resources.callback(pages.close)
        for number, thread in threads.items():
            vcpus[number] = VcpuThread(pages, thread)
            resources.callback(vcpus[number].traced.close)
        resources.callback(vcpus.clear)
        resources.callback(pages.stop_asking)

    def restart(self, now_ns: int) -> None:
        """Get KVM storing registers, so that the first samples do not fail for want of them."""
        unread, deadline = list(self._vcpus().values()), now_ns + _FIRST_LOOKS_NS
        while unread and monotonic_ns() < deadline:
            if unread := [each for each in unread if not each.look(_FOLLOW_S / len(unread))]:
                sleep(_LOOK_EVERY_S)
        self._next_follow_ns = monotonic_ns() + _FOLLOW_EVERY_NS
        self._step_aside()
        super().restart(monotonic_ns())

    def sample(self, time_ns: int) -> Tick:
        vcpus = self._vcpus()
        snapshots = [self._sample(time_ns, cpu, vcpu) for cpu, vcpu in vcpus.items()]
        if any(each.traced.was_slow_to_stop for each in vcpus.values()):
            self._step_aside()  # The host may have moved that thread to our core.
        if None in snapshots and monotonic_ns() > self._next_follow_ns:
            self._follow_unfound()
        return list(filter(None, snapshots))

    def _follow_unfound(self) -> None:
        """Wait a moment for the vCPUs that no hold has found in KVM_RUN to enter it."""
        unfound = [each for each in self._vcpus().values() if each.descriptor is None]
        for vcpu in unfound:
            vcpu.look(_FOLLOW_S / len(unfound))
        self._next_follow_ns = monotonic_ns() + _FOLLOW_EVERY_NS

    def _sample(self, time_ns: int, cpu: int, vcpu: VcpuThread) -> Snapshot | None:
        memory, surveyor = self.memory, self.surveyor
        # What can be done before the hold is done for the state that it is likely to find.
        if likely := self._likely.get(cpu):
            surveyor.prepare(memory, likely)
            if self.copier:
                self.copier.look_ahead(memory, likely)
        asleep = vcpu.sleep_to_spare()
        start, survey = monotonic_ns(), None
        if not (asleep or vcpu.traced.hold()):
            return None
        try:
            if not (last := vcpu.read(asleep)):
                return None
            state = cpu_state(last.regs, last.sregs)
            stack = self.copier.copy(memory, state) if self.copier else None
            thread = self.thread_of(cpu, state)
            if surveyor.is_on:  # A program could be gone as soon as the vCPU has been let go.
                state, code = self._with_code(last, state)
                survey = surveyor.of_stopped(memory, state)
        finally:
            if not asleep:
                vcpu.traced.release()
                self.held_ns += monotonic_ns() - start
        has_woken = asleep and asleep != vcpu.sleep_to_spare()
        if not surveyor.is_on:
            state, code = self._with_code(last, state)
        self._likely[cpu] = state
        if _lacks_memory(code, stack) and state.bits > 16:
            self.memory = self._look_for_ram(last)
        if has_woken:
            # The guest may have run while its memory was read, so only the registers are certain.
            stack, thread = stack and ((stack[0][0], b""),), None
        host = None
        if self.wants_host_activity:
            host = "" if state.halted else host_activity(last, self._devices)
        return Snapshot(time_ns, cpu, state, True, code, stack, survey, host, thread=thread)

    def _with_code(self, last: Exit, state: CpuState) -> tuple[CpuState, bytes]:
        """Return the state with whether it is halted, and the code at its PC."""
        if is_halted(last, state, self.memory):
            state = state._replace(halted=True)
        return state, self.code_window(state)

    def _look_for_ram(self, last: Exit) -> GuestMemory:
        """Return the guest's memory, with whatever has been found or plugged in meanwhile."""
        guest = self.guest
        if isinstance(guest, KvmGuest):
            guest.look_for_ram(last)
            return guest.memory
        if guest.vm.qmp and monotonic_ns() > self._next_map_ns:
            self._next_map_ns = monotonic_ns() + _MAP_AGAIN_AFTER_NS
            return memory_in_process(guest.vm, guest.process)
        return self.memory

    def _step_aside(self) -> None:
        on_other_cores = self._cores.step_aside()
        for vcpu in self._vcpus().values():
            vcpu.traced.has_own_core = vcpu.traced.thread in on_other_cores
            vcpu.traced.was_slow_to_stop = False

    def tend(self) -> None:
        self._step_aside()
        if isinstance(self.guest, KvmGuest):
            self.guest.tend()
        else:
            tend_all(self._vcpus().values())

    def spare_cores(self) -> set[int]:
        return self._cores.spare


def _lacks_memory(code: bytes, stack: StackCopy | None) -> bool:
    return not code or (stack is not None and not stack[0][1])


ENGINE = KvmEngine
