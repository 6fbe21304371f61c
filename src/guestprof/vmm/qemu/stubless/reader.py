"""Every vCPU's registers from the monitor, completed from QEMU's process where need be."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from guestprof.errors import GuestMovedError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.host.ptrace import TracedThread
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpu_objects import CANNOT_FIND, find_halted_flags
from guestprof.vmm.qemu.cpus.descriptor import MonitoredCpu, Registers
from guestprof.vmm.qemu.link import while_waiting
from guestprof.vmm.qemu.stubless.arm import HiddenAarch64, HiddenArm, HiddenCortexM
from guestprof.vmm.qemu.stubless.hidden import HiddenRegisters
from guestprof.vmm.qemu.stubless.riscv import HiddenRiscv
from guestprof.vmm.qemu.stubless.thread_hold import ThreadHold
from guestprof.vmm.qemu.stubless.unseen_pause import unseen_pause
from guestprof.vmm.qemu.vm import Vm, registers_by_vcpu

_log = logging.getLogger(__name__)

Reported = list[tuple[Registers, CpuState]]

# How far to search from the halted flag for the registers, in bytes.
_HALTED_TO_END = 128 * 1024
# A vCPU that does little but talk to devices has QEMU's big lock most of the time.
_MOST_TRIES = 500


class Look(NamedTuple):
    """What QEMU reported while every vCPU was still."""

    # The state that the guest was found in.
    run_state: str
    # If not, each vCPU is somewhere in the translated block that begins at its PC.
    is_exact: bool
    vcpus: Reported


class _Place(NamedTuple):
    """Where QEMU's process has what the monitor does not show of one vCPU."""

    halted: int
    rest: int


class StublessReader:
    """Reads the vCPUs that `vm` lists when this is made. `vm` must have QMP.

    For any CPU but x86, it needs TCG and QEMU's process, and raises UnavailableError without them.
    """

    def __init__(self, vm: Vm, process: ProcessMemory | None, memory: GuestMemory) -> None:
        assert vm.qmp
        self._vm, self._qmp, self._process = vm, vm.qmp, process
        self._hidden: HiddenRegisters | None = None
        self._places: dict[int, _Place] = {}
        if isinstance(vm.cpu, MonitoredCpu):
            return
        if vm.accelerator != "tcg" or not process:
            raise UnavailableError(
                "For this CPU the monitor shows too little, and the rest is not within our reach.",
                "That needs TCG, and permission to read QEMU's process.",
            )
        self._flags = find_halted_flags(vm, process, memory)
        name = vm.cpu.arch.name
        if name.startswith("riscv"):
            self._hidden = HiddenRiscv(vm.qmp, vm.version, 8 if name == "riscv64" else 4)
        elif name == "cortex-m":
            self._hidden = HiddenCortexM()
        else:
            self._hidden = (HiddenArm if name == "arm" else HiddenAarch64)(process, memory)

    def read(self) -> Reported:
        """Return the registers while the guest runs on. The first call may hold it for a moment."""
        if (reported := self._completed(self._ask(), is_still=False)) is not None:
            return reported
        for _ in range(_MOST_TRIES):
            try:
                with self.held() as look:
                    return look.vcpus
            except GuestMovedError:
                self._places.clear()
        raise _never_still()

    @contextmanager
    def held(
        self, traced: Mapping[int, TracedThread] | None = None, *, trusts_pc: bool = True
    ) -> Iterator[Look]:
        """Keep every vCPU still for the block, in which QEMU must not be asked anything.

        `traced` has the threads that the caller is tracing already. Unless `trusts_pc`, a vCPU has
        to be out of translated code. Where threads cannot be held, this raises GuestMovedError
        after the block if someone resumed the guest within it.
        """
        with ExitStack() as tracing:
            threads = list(traced.values()) if traced else self._trace(tracing)
            can_hold_running = bool(threads) and trusts_pc
            for _ in range(_MOST_TRIES):
                with ExitStack() as holding:
                    is_our_pause = not can_hold_running and self._is_running()
                    if is_our_pause:
                        holding.enter_context(unseen_pause(self._qmp))
                    resumes = self._qmp.resumes
                    if threads and self._vm.local:
                        hold = ThreadHold(self._vm.local.pid, threads)
                        holding.callback(hold.release)
                        answer = hold.hold_and_ask(self._ask_with_state)
                    else:
                        answer = self._ask_with_state()
                    if answer:
                        text, state = answer
                        # A migration takes on its last state before the vCPUs have stopped.
                        is_exact = state not in ("running", "finish-migrate")
                        is_exact &= resumes == self._qmp.resumes
                        if is_exact or can_hold_running:
                            reported = self._completed(text, is_still=True)
                            if is_our_pause and state == "save-vm":
                                state = "running"
                            if reported is not None:
                                yield Look(state, is_exact, reported)
                                if not threads:
                                    self._check_not_resumed(resumes)
                                return
                            if threads:
                                raise _not_found()
                time.sleep(0.0005)
        raise _never_still()

    def _trace(self, resources: ExitStack) -> list[TracedThread]:
        """Return the vCPUs' threads, or none if holding them is forbidden or would be of no use."""
        vm = self._vm
        # Under hardware acceleration, only a vCPU's own thread can fetch its registers.
        if not (self._process and vm.local and vm.accelerator == "tcg"):
            return []
        threads = []
        try:
            with ExitStack() as tracing:
                for number in dict.fromkeys(vm.threads):
                    threads.append(TracedThread(vm.local.pid, number, "QEMU"))
                    tracing.callback(threads[-1].close)
                    tracing.enter_context(while_waiting(threads[-1].tend))
                resources.push(tracing.pop_all())
        except UnavailableError as error:
            _log.debug("The vCPUs' threads cannot be held: %s", error)
            return []
        return threads

    def _is_running(self) -> bool:
        return self._qmp.current_run_state() == "running"

    def _check_not_resumed(self, resumes: int) -> None:
        self._qmp.current_run_state()
        if self._qmp.resumes != resumes:
            raise GuestMovedError("The guest was resumed while it was being read.", "Try again.")

    def _ask(self) -> str:
        return self._qmp.hmp("info registers -a")

    def _ask_with_state(self) -> tuple[str, str]:
        return self._ask(), self._qmp.current_run_state()

    def _completed(self, text: str, *, is_still: bool) -> Reported | None:
        """Return the registers that go with the monitor's text, or None if some are not found."""
        cpu, hidden, process = self._vm.cpu, self._hidden, self._process
        if isinstance(cpu, MonitoredCpu):
            vcpus = map(cpu.monitor_registers, registers_by_vcpu(text))
            return [(registers, cpu.state_from_monitor(registers)) for registers in vcpus]
        assert hidden and process
        reported: Reported = []
        for vcpu, part in enumerate(registers_by_vcpu(text)[: len(self._flags)]):
            if (shown := hidden.shown(part)) is None:
                break  # As with the stub, the vCPUs of another architecture are left out.
            place = self._places.get(vcpu)
            if not place and is_still:
                place = self._locate(vcpu, shown)
            if not place:
                return None
            registers = {**shown, **hidden.rest(shown, process.read, place.rest)}
            state = cpu.state_from_stub(registers, halted=process.read(place.halted, 1) == b"\x01")
            reported.append((cpu.as_stored(registers), state))
        if not reported:
            raise UnavailableError(f"QEMU's monitor shows no CPU of the kind {cpu.arch.name}.")
        return reported

    def _locate(self, vcpu: int, shown: Registers) -> _Place | None:
        hidden, process = self._hidden, self._process
        assert hidden and process
        found = [
            (offset, flag)
            for flag in self._flags[vcpu]
            if (offset := hidden.locate(vcpu, shown, process.read(flag, _HALTED_TO_END)))
            is not None
        ]
        if not found:
            return None
        # A stale copy of the flag's surroundings is further from the registers than the real one.
        offset, flag = min(found)
        if hidden.is_sure(shown):
            self._places[vcpu] = _Place(flag, flag + offset)
        return _Place(flag, flag + offset)


def _not_found() -> UnavailableError:
    return UnavailableError("The monitor's registers were not found in QEMU's memory.", CANNOT_FIND)


def _never_still() -> UnavailableError:
    return UnavailableError(
        "The guest could not be read at rest without a stop that others would see.",
        "Pause it first, as by interrupting it in the debugger.",
    )
