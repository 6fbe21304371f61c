"""`report --locks`."""

import pytest
from support.guests import UNWIND_FLAGS, build, has_leaves
from support.marks import slow_for
from support.ports import port_guest, port_kernel
from support.product import record, recording, report, run
from support.qemu import Guest

from guestprof import api
from guestprof.arch.disassembly import InstructionText
from guestprof.arch.register_names import register_names
from guestprof.arch.spin_loops import spin_in

SPINS = ("acquire", "wait_for_unlock")


def started(cpu):
    if cpu == "x86_64":
        return Guest("-kernel", build("locks.c", flags=UNWIND_FLAGS["eh-frame"]), inside=True)
    return port_guest(cpu, port_kernel(cpu, "locks.c"), inside=True)


@pytest.mark.parametrize(
    "cpu", slow_for(["x86_64", "i386", "aarch64", "arm", "cortex-m"], "i386", "arm", "cortex-m")
)
def test_spins_are_named_by_their_locks_and_other_loops_are_none(cpu):
    with started(cpu) as guest:
        record(guest, "-r", 4000, until=has_leaves(*SPINS, "walks", "counts", least=100))
    told = report("--locks")
    callers = {each["name"]: [c["name"] for c in each["callers"]] for each in told["locks"]}
    (unnamed,) = (each for each in told["locks"] if each["name"] == each["address"])
    assert callers == {
        "kmem.lock": ["allocate"],
        "table[2]": ["look_up"],
        unnamed["name"]: ["on_the_stack"],
    }
    in_spins = sum(each["self"] for each in told["functions"] if each["name"].startswith(SPINS))
    assert 0.9 * in_spins <= sum(each["total"] for each in told["locks"]) <= in_spins
    assert "kmem.lock\n" in run("report", "--locks").stdout
    assert "No sample was spinning" in run("report", "--locks", "--focus", "walks").stdout
    assert [each.name for each in api.locks(recording())] == list(callers)


def test_an_atomic_exchange_on_risc_v():
    with started("riscv64") as guest:
        record(guest, until=has_leaves("acquire", least=50))
    (lock,) = report("--locks")["locks"]
    assert (lock["name"], lock["callers"][0]["name"]) == ("kmem.lock", "allocate")


LOOPS = [
    ("EM_X86_64", "mov eax, dword ptr [rip + 0x20]; test eax, eax; jne 0", ((), 0x24)),
    ("EM_X86_64", "xor eax, eax; lock cmpxchg dword ptr [r9 - 8], edx; jne 0", (((9, 1),), -8)),
    ("EM_X86_64", "pause; cmp word ptr [rdi + rsi*4], dx; jne 0", (((5, 1), (4, 4)), 0)),
    ("EM_X86_64", "mov rdi, qword ptr [rdi]; test rdi, rdi; jne 0", None),
    ("EM_X86_64", "mov edi, dword ptr [rax + rdi*4]; test edi, edi; jne 0", None),
    ("EM_X86_64", "cmp byte ptr [rdi + rax], 0; inc rax; jne 0", None),
    ("EM_X86_64", "mov dword ptr [rdi], eax; jmp 0", None),
    ("EM_X86_64", "mov eax, dword ptr gs:[0x10]; test eax, eax; jne 0", None),
    ("EM_X86_64", "mov eax, dword ptr [rdi]; cmp eax, dword ptr [rsi]; jne 0", None),
    ("EM_X86_64", "call 0x40; mov eax, dword ptr [rbx]; test eax, eax; jne 0", None),
    ("EM_X86_64", "pause; jmp 0", None),
    (
        "EM_386",
        "mov eax, ecx; lock xchg dword ptr [ebx], eax; test eax, eax; jne 0",
        (((3, 1),), 0),
    ),
    (
        "EM_AARCH64",
        "wfe; ldaxr w1, [x0]; cbnz w1, #0; stxr w1, w2, [x0]; cbnz w1, #0",
        (((0, 1),), 0),
    ),
    ("EM_AARCH64", "ldrb w1, [x0], #1; cbnz w1, #0", None),
    ("EM_AARCH64", "ldr w1, [x0, #4]!; cbnz w1, #0", None),
    ("EM_AARCH64", "ldxr w1, [x0]; add w1, w1, #1; stxr w2, w1, [x0]; cbnz w2, #0", None),
    (
        "EM_RISCV",
        "c.mv a5, a4; amoswap.w.aq a5, a5, (s1); c.addiw a5, 0; c.bnez a5, 0",
        (((9, 1),), 0),
    ),
    ("EM_RISCV", "lw a5, -0x10(a4); c.beqz a5, 0", (((14, 1),), -16)),
    ("EM_RISCV", "c.ld a5, 8(a5); c.bnez a5, 0", None),
]


def test_which_loops_are_spins():
    for machine, source, wanted in LOOPS:
        body = [InstructionText(4 * n, 4, each, None) for n, each in enumerate(source.split("; "))]
        names = register_names(machine, 4 if machine == "EM_386" else 8)
        spin = spin_in(range(4 * len(body)), body, machine, names)
        assert (spin and (spin.terms, spin.offset)) == wanted, source
