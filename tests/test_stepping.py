"""The unwinder at every instruction of real guests, against the stack that stepping has kept.

Each guest is checked as engine `stop` sees it, with the exact PC, as engine `direct` does, with the
PC of the block's start, and as engine `inside` does, from the block's end. A wrong frame always
fails, and so does a stack that is called whole too soon. A truncated stack fails unless the test
lists a `Cut` for it. The one known miscount, of the depth of a recursion, has a test of its own.
"""

import logging
import re
import subprocess
from collections import Counter
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pytest
from support import stepping
from support.gdb_stub import GdbStub
from support.guests import GCC, SOURCES, UNWIND_FLAGS, build, has_leaves
from support.marks import slow_for
from support.phases import POSSIBLE_STACKS
from support.ports import CPUS, port_guest, port_kernel
from support.product import cases_guest, cases_kernel, record
from support.qemu import Guest

from guestprof.arch import cpu_named
from guestprof.arch.arm.code import code_of_kind
from guestprof.binary.image import Image
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.machine import CodeAddress, CpuState, Privilege
from guestprof.unwind.rewind import Rewinder
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder
from guestprof.unwind.walk import WalkEnd

# x86-64 is built with both compilers. The other targets are names in support.ports.
X86_64 = {"x86_64": (), "x86_64-gcc": GCC}
TARGETS = (*X86_64, *CPUS, "arm-thumb", "aarch64-signed")


class Cut(NamedTuple):
    """A place where a stack may be truncated, because it cannot be known there."""

    # The function of the last frame that is found. None stands for any.
    function: str | None
    reasons: tuple[WalkEnd, ...]
    # It is allowed only if the PC is not exact.
    only_in_block: bool = False
    # It is allowed only for samples in this function.
    leaf: str | None = None


def ambiguous(leaf, *functions):
    """Two places in a block of `leaf` fit equally well, and agree only as far as a function."""
    reasons = (WalkEnd.AMBIGUOUS_BLOCK,)
    return [Cut(each, reasons, only_in_block=True, leaf=leaf) for each in functions]


# What is read in place of a return address that is nowhere on the stack decides among these.
NO_RETURN_ADDRESS = (
    WalkEnd.REGISTER_UNKNOWN,
    WalkEnd.STACK_NOT_COPIED,
    WalkEnd.NOT_CODE,
    WalkEnd.NO_MATCHING_CALL,
)


class Stepped:
    """A guest that has been stepped, and the product's unwinder for its kernel."""

    def __init__(self, target, kernel, case="", handler=None, **plan):
        self._cpu = "cortex-m" if target == "cortex-m" else target.partition("-")[0]
        self._kernel = kernel
        options = {"ready": None, "qmp": False, "gdb": True}
        if target in X86_64:
            guest = Guest("-kernel", kernel, "-append", case, *stepping.QEMU_FLAGS, **options)
        else:
            guest = port_guest(target, kernel, *stepping.QEMU_FLAGS, **options)
        with guest, GdbStub(guest.gdb) as stub:
            stepper = stepping.Stepper(stub, self._cpu, kernel)
            stepper.run(**plan)
            if handler:
                stepper.interrupt_everywhere(handler)
        self.trace = stepper.trace

    def _instruction_set(self, registers):
        if self._cpu in ("arm", "cortex-m"):
            is_microcontroller = self._cpu == "cortex-m"
            return code_of_kind(is_thumb=registers.is_thumb, is_microcontroller=is_microcontroller)
        return cpu_named(self._cpu).instruction_set(stepping.CPUS[self._cpu].bits)

    @contextmanager
    def _walker(self):
        """Give the kernel's code, and a function that walks a moment's stack."""

        def walk(moment, is_exact):
            pc, sp, general, *_ = moment.registers
            state = CpuState(pc, sp, general, bits, Privilege.KERNEL, halted=False, paging=None)
            unwinder = unwinder_for(self._instruction_set(moment.registers))
            return unwinder.walk(state, is_exact, Stack(moment.stack, bits // 8))

        bits = stepping.CPUS[self._cpu].bits
        with closing(Image(self._kernel)) as image:
            # With no guest memory to read, the code comes from the file.
            code = GuestCode(Locator([GivenFile(image, 0)], no_memory, print), no_memory)
            unwinder_for = cache(partial(Unwinder, code=code))
            yield code, walk

    def walks(self):
        """Yield each moment, whether its PC is exact, and the unwinder's walk."""
        with self._walker() as (_, walk):
            for is_exact, moments in (True, self.trace.exact), (False, self.trace.in_block):
                for moment in moments:
                    yield moment, is_exact, walk(moment, is_exact)

    def check_rewinding(self):
        """Assert that the callers of each block are told rightly from the stack after it.

        Returns for how many they are told at all. The rewinder may give no answer, as after a
        return into another instruction set. The recorder then walks from within the block.
        """
        faults, told = [], 0
        with self._walker() as (code, walk):
            rewinder_for = cache(partial(Rewinder, code=code))
            for block, after in self.trace.blocks:
                if not (later := walk(after, True)).is_whole:
                    continue
                rewinder = rewinder_for(self._instruction_set(block.registers))
                at = CodeAddress(after.registers.pc, is_return=False)
                found = rewinder.rewind(block.registers.pc, at, later, is_next=True)
                place = f"{self.trace.symbols.describe(block.registers.pc)}, `{block.instruction}`"
                told += found is not None
                if found and list(map(tuple, found.callers)) != list(map(tuple, block.callers)):
                    faults.append(f"{place}: found {found.callers}, true {block.callers}")
        assert not faults, "\n".join(faults[:20])
        return told

    def check(self, *cuts):
        """Assert that every stack is right. Return how many each of `cuts` accounts for."""
        symbols, faults, used = self.trace.symbols, [], Counter()
        for moment, is_exact, walk in self.walks():
            found, true = list(map(tuple, walk.callers)), list(map(tuple, moment.callers))
            if walk.is_whole and found == true:
                continue
            is_wrong = walk.is_whole or found != true[: len(found)]
            if not is_wrong and (cut := self._cut_for(cuts, moment, is_exact, walk)):
                used[cut] += 1
                continue
            faults.append(
                f"{'WRONG' if is_wrong else 'Cut'} ({walk.end.name}) "
                f"{'at' if is_exact else 'in the block at'} "
                f"{symbols.describe(moment.registers.pc)}, `{moment.instruction}`:\n"
                f"  found {[symbols.describe(address) for address, _ in found]}\n"
                f"  true  {[symbols.describe(address) for address, _ in true]}"
            )
        assert not faults, f"{len(faults)} stacks are not right:\n" + "\n".join(faults[:20])
        assert self.check_rewinding() or cuts
        return used

    def _cut_for(self, cuts, moment, is_exact, walk):
        name_at = self.trace.symbols.name_at
        leaf = name_at(moment.registers.pc)
        last = name_at(walk.callers[-1].lookup) if walk.callers else leaf
        for cut in cuts:
            is_there = cut.function in (None, last) and cut.leaf in (None, leaf)
            if is_there and walk.end in cut.reasons and not (cut.only_in_block and is_exact):
                return cut
        return None


def no_memory(*_):
    return b""


def kernel_for(target, source, unwinding, *flags):
    if target in X86_64:
        return build(source, flags=(*UNWIND_FLAGS[unwinding], *flags), compiler=X86_64[target])
    return port_kernel(target, source, unwinding, flags)


def builds(targets, quick):
    """Run a test for each target and kind of unwinding. Those not in `quick` are slow."""
    rows = [
        pytest.param(target, unwinding, marks=() if unwinding in quick else pytest.mark.slow)
        for target in targets
        for unwinding in UNWIND_FLAGS
    ]
    return pytest.mark.parametrize(("target", "unwinding"), rows)


@builds(TARGETS, quick=["eh-frame"])
def test_a_deep_graph_of_direct_and_indirect_calls(target, unwinding):
    kernel = kernel_for(target, "phases.c", unwinding, "-DFOR_STEPPING")
    guest = Stepped(target, kernel, until="level1")
    assert guest.trace.left >= {path[-1] for path in POSSIBLE_STACKS} - {"_start", "kernel_main"}
    cuts = []
    if target.startswith(("riscv", "aarch64")):
        # This leaf makes and drops its frame in one block, beneath two indirect calls.
        cuts = ambiguous("leaf_with_locals", "saves_registers")
    elif target == "x86_64-gcc":
        # A leaf has just returned to a function with no frame, which was called indirectly. That
        # is just how it would look if the leaf itself had been.
        cuts = [*ambiguous("frameless_leaf", "frameless_leaf")]
        cuts += ambiguous("leaf_with_locals", "leaf_with_locals")
    guest.check(*cuts)


@builds(TARGETS, quick=["nothing"])
def test_each_shape_of_frame_called_directly_and_indirectly(target, unwinding):
    guest = Stepped(target, kernel_for(target, "shapes.c", unwinding), until="call_each")
    shapes = re.findall(r"CALL_BOTH_WAYS\((\w+), [oz]", (SOURCES / "shapes.c").read_text())
    assert guest.trace.left >= {*shapes, "variadic", "returns_structure", "call_each"}
    # An indirect call fits any callee, and each shape runs over the stale frames of the others. So
    # in any of them, a second place in the block may give a whole stack too.
    (cut,) = ambiguous(None, None)
    assert guest.check(cut)[cut] <= 0.05 * len(guest.trace.in_block)


@builds(["x86_64", *CPUS], quick=[])
def test_a_recursion_is_right_but_for_its_depth_within_a_block(target, unwinding):
    """A known limit. A call that has just begun looks just like its caller did a moment before.

    Only truncating the stack in both would avoid the miscount, and that would lose far more.
    """
    kernel = kernel_for(target, "shapes.c", unwinding, "-DRECURSION")
    guest = Stepped(target, kernel, until="recurses")
    assert max(len(moment.callers) for moment in guest.trace.exact) == 5
    for moment, is_exact, walk in guest.walks():
        found, true = list(map(tuple, walk.callers)), list(map(tuple, moment.callers))
        if is_exact:
            assert walk.is_whole and found == true
        elif walk.is_whole:
            is_recursive = guest.trace.symbols.name_at(true[0][0] - 1) == "recurses"
            assert found == true or (is_recursive and found == true[1:])
        else:
            assert walk.end is WalkEnd.AMBIGUOUS_BLOCK and found == true[: len(found)]


@builds(["arm-flat"], quick=["eh-frame", "frame-pointers"])
def test_calls_between_arm_and_thumb(target, unwinding):
    guest = Stepped(target, kernel_for(target, "interworking.c", unwinding), until="thumb_outer")
    assert guest.trace.left >= {"thumb_outer", "arm_middle", "thumb_leaf"}
    guest.check()


def test_constants_at_a_functions_end_are_no_way_into_the_next_function():
    kernel = kernel_for("cortex-m", "naked.c", "debug-frame")
    guest = Stepped("cortex-m", kernel, until="all_assembly")
    assert guest.trace.left >= {"all_assembly", "ends_in_data"}
    guest.check()


@pytest.mark.parametrize("target", slow_for(["aarch64", "x86_64"], "x86_64"))
def test_a_function_that_is_called_is_no_root_on_a_stack_of_zeros(target):
    """A vCPU that is held as it enters a trap has its old PC and the handler's stack pointer."""
    kernel = kernel_for(target, "phases.c", "eh-frame", "-DFOR_STEPPING")
    guest = Stepped(target, kernel, until="level1")
    for moments in guest.trace.exact, guest.trace.in_block:
        for number, moment in enumerate(moments):
            zeros = tuple((at, bytes(len(data))) for at, data in moment.stack)
            moments[number] = moment._replace(stack=zeros)
    name_at = guest.trace.symbols.name_at
    alone = {
        name_at(moment.registers.pc)
        for moment, _, walk in guest.walks()
        if walk.is_whole and not walk.callers
    }
    assert "level1" in guest.trace.entered and not alone & {"kernel_main", "level1"}


@builds(
    ["i386", "aarch64", "cortex-m", "riscv64-flat", "riscv32-flat"],
    quick=["frame-pointers"],
)
@pytest.mark.parametrize("flags", [(), ("-DINDIRECTLY",)], ids=["direct", "indirect"])
def test_a_trap_from_a_leaf(flags, target, unwinding):
    guest = Stepped(target, kernel_for(target, "traps.c", unwinding, *flags))
    assert guest.trace.left >= {"spin", "serve_trap", "trapping_leaf"} and guest.trace.resumed_at
    cuts = []
    if target.startswith(("riscv", "aarch64")):
        # At both ends of the stub, the interrupted PC is only in a system register. In a block,
        # nothing shows that it has been saved until the stub makes its call.
        cuts.append(Cut("trap_stub", NO_RETURN_ADDRESS, leaf="trap_stub"))
        # The first block of the handler may or may not have moved sp, and the stub's frame says
        # too little to tell.
        cuts += ambiguous("serve_trap", "trap_stub")
    if target == "cortex-m" and unwinding in ("debug-frame", "nothing"):
        # kernel_main never returns, so it throws its return address away.
        cuts.append(Cut("kernel_main", NO_RETURN_ADDRESS))
    guest.check(*cuts)
    in_stub = [
        walk.is_whole
        for moment, is_exact, walk in guest.walks()
        if is_exact and guest.trace.symbols.name_at(moment.registers.pc) == "trap_stub"
    ]
    # No stub has more than four such instructions at either end.
    assert all(in_stub[4:-4])


def kernel_with_helpers(target, unwinding, compiler, *flags):
    """Build helpers.c with GCC, and link it with the helpers in GCC's own library."""
    code = Path("helpers.o").absolute()
    flags = ("-Os", "-g", "-ffreestanding", "-fno-pic", *flags, *UNWIND_FLAGS[unwinding])
    subprocess.run([compiler, *flags, "-c", SOURCES / "helpers.c", "-o", code], check=True)
    library = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()
    return port_kernel(target, None, unwinding, (str(code), library))


@pytest.mark.parametrize("unwinding", slow_for(["nothing", "debug-frame"], "debug-frame"))
def test_riscv_routines_that_make_and_leave_frames(unwinding):
    flags = ("riscv64-linux-gnu-gcc", "-msave-restore", "-mcmodel=medany", "-fno-jump-tables")
    kernel = kernel_with_helpers("riscv64-flat", unwinding, *flags)
    guest = Stepped("riscv64-flat", kernel, until="calls_each")
    assert len([name for name in guest.trace.entered if name.startswith("__riscv_")]) >= 4
    name_at, moments = guest.trace.symbols.name_at, guest.trace.in_block
    for number, (moment, _, walk) in enumerate(list(guest.walks())[-len(moments) :]):
        # In a block, a function that has jumped to leave its frame may still be shown as a caller.
        is_leaving = name_at(moment.registers.pc).startswith("__riscv_restore")
        if is_leaving and len(walk.callers) > len(moment.callers):
            assert name_at(walk.callers[0].lookup) in ("chooses", "calls_each")
            moments[number] = moment._replace(callers=(walk.callers[0], *moment.callers))
    guest.check()


@pytest.mark.parametrize("unwinding", slow_for(["nothing", "debug-frame"], "debug-frame"))
def test_thumb_1_helpers_that_choose_a_case(unwinding):
    flags = ("arm-linux-gnueabihf-gcc", "-mcpu=cortex-m0", "-mthumb", "-mfloat-abi=soft")
    kernel = kernel_with_helpers("cortex-m", unwinding, *flags)
    guest = Stepped("cortex-m", kernel, until="calls_each")
    (helper,) = (name for name in guest.trace.left if name.startswith("__gnu_thumb1_case"))
    # Its last instructions have the case's address in place of the return address.
    guest.check(Cut(helper, NO_RETURN_ADDRESS, leaf=helper))


def stepped_case(target, unwinding, case, **plan):
    return Stepped(target, cases_kernel(unwinding, compiler=X86_64[target]), case, **plan)


def x86_64_builds(test):
    rows = [
        pytest.param(target, unwinding, marks=pytest.mark.slow)
        for target in X86_64
        for unwinding in UNWIND_FLAGS
        if (target, unwinding) != ("x86_64", "eh-frame")
    ]
    return pytest.mark.parametrize(("target", "unwinding"), [("x86_64", "eh-frame"), *rows])(test)


@x86_64_builds
@pytest.mark.parametrize(
    ("case", "handler"),
    [
        ("bare-stub", "bare_stub"),
        ("described-stub", "described_stub"),
        ("own-stack", "bare_stub"),
        ("compiled-handler", "compiled_handler"),
        ("switching-stub", "switching_stub"),
    ],
)
def test_an_interrupt_at_each_instruction_of_a_loop(case, handler, target, unwinding):
    guest = stepped_case(target, unwinding, case, handler=handler)
    interrupted = {guest.trace.symbols.name_at(each) for each in guest.trace.resumed_at}
    assert interrupted == {"interrupted", "interrupted_leaf"}
    cuts = []
    if case == "described-stub":
        # Its pushes give no clue to how many have run, and its table checks no code selector.
        cuts = ambiguous(handler, handler)
    elif case == "switching-stub":
        # It keeps the old stack pointer in a global variable.
        cuts = [Cut(handler, NO_RETURN_ADDRESS)]
    guest.check(*cuts)


@x86_64_builds
@pytest.mark.parametrize(
    ("case", "function", "plan"),
    [
        ("last-call", "never_returns", {}),
        ("label", "label_without_size", {"until": "label_without_size"}),
        ("twins", "call_other_twin", {}),
        pytest.param("deep", "spin", {"until": "recurse"}, marks=pytest.mark.slow),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_awkward_functions(case, function, plan, target, unwinding):
    guest = stepped_case(target, unwinding, case, **plan)
    assert function in guest.trace.entered
    guest.check()


@x86_64_builds
def test_the_start_of_a_thread(target, unwinding):
    guest = stepped_case(target, unwinding, "thread", new_stack_at="start_thread")
    assert "spin" in guest.trace.left
    # It has changed stacks, and has yet to jump to the thread's function.
    guest.check(Cut("start_thread", NO_RETURN_ADDRESS))
    ends = {
        walk.end
        for moment, _, walk in guest.walks()
        if guest.trace.symbols.name_at(moment.registers.pc) in ("thread_body", "spin")
    }
    assert ends == {WalkEnd.SEEDED_STACK}


@x86_64_builds
@pytest.mark.parametrize(
    ("case", "reason"),
    [("chain-loops", WalkEnd.NO_MATCHING_CALL), ("chain-unmapped", WalkEnd.STACK_NOT_COPIED)],
)
def test_a_frame_pointer_that_is_overwritten(case, reason, target, unwinding):
    cut = Cut("spin_with_frame", (reason,), leaf="spin_with_bad_frame")
    # Only the last instruction comes after the damage. It is seen in two ways.
    assert stepped_case(target, unwinding, case).check(cut) == {cut: 2}


def test_debug_says_why_stacks_end_once_for_each_function_and_reason():
    with cases_guest("chain-unmapped") as guest:
        until = has_leaves("spin_with_bad_frame", least=50)
        told = record(guest, "--debug", "--engine", "stop", until=until)
        assert "debug:" not in record(guest, "--engine", "stop", samples=1)
    (line,) = re.findall(r"(?m)^debug: unwind: (.* in spin_with_frame .*)", told)
    assert re.fullmatch(
        r"A stack is truncated at frame 1, in spin_with_frame \(0x\w+\): the next frame is in "
        r"memory that was not copied\. It needed the word at 0x7000000008\.",
        line,
    )


def test_walks_are_logged_only_when_asked_for_and_cost_no_look_up_otherwise(caplog, monkeypatch):
    guest = stepped_case("x86_64", "eh-frame", "thread", new_stack_at="start_thread")
    with caplog.at_level(logging.DEBUG, "guestprof.unwind"):
        walks = list(guest.walks())
    places = [
        re.match(r"A stack is (\w+) at frame \d+, in (\w+)", each) for each in caplog.messages
    ]
    assert len(walks) > 100 and len(places) == len(set(caplog.messages)) < 6
    assert {each.groups() for each in places} == {
        ("whole", "_start"),
        ("truncated", "start_thread"),
        ("whole", "thread_body"),
    }
    monkeypatch.delattr(GuestCode.__base__, "name_at")
    assert list(guest.walks()) == walks
