"""The library's copying, under the address and undefined-behaviour sanitizers.

Registers and page tables are random. What the library copies is compared with what the samplers in
Python do, which the tests of real guests hold to be right.
"""

import random
import struct
import subprocess
from array import array
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from guestprof.arch.linking import OTHER_ROOT
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.threads.labeller import Labeller
from guestprof.guest.memory import GuestMemory, Region
from guestprof.machine import CODE_WINDOW, PAGE, Privilege
from guestprof.recipes.steps import Op
from guestprof.recipes.threads import Text, ThreadRecipes
from guestprof.vmm.qemu.cpus import QEMU_CPUS
from guestprof.vmm.qemu.inside.build import SOURCE
from guestprof.vmm.qemu.inside.modes import emulated_modes
from guestprof.vmm.qemu.inside.plan import Field, PlanWriter, Settings
from guestprof.vmm.qemu.inside.records import read_visit

CPUS = {cpu.arch.name: cpu for cpu in QEMU_CPUS}
# So many schemes of page tables must each have led to a stack, or the cases would show little.
SCHEMES = {"x86_64": 4, "i386": 2, "aarch64": 9, "arm": 9, "riscv64": 3, "riscv32": 1}
MOST_VALUES = 96
# Two blocks of RAM with a hole between them, and one that has been unplugged.
BLOCKS = [range(48 * PAGE), range(52 * PAGE, 60 * PAGE)]
UNPLUGGED = range(60 * PAGE, 62 * PAGE)
END = 64 * PAGE
NO_VALUES = struct.Struct("")


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    program = tmp_path_factory.mktemp("harness") / "harness"
    sources = [Path(__file__).parent / "programs/copy_harness.c"]
    sources += [SOURCE / name for name in ("copy.c", "memory.c", "plan.c", "thread.c")]
    flags = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{SOURCE}"
    subprocess.run(["gcc", *flags, *sources, "-o", program], check=True, timeout=200)

    def copy(ram, cases):
        """Return the visit for each plan with its values and tick, or None if it was refused."""
        parts = [words(len(BLOCKS))]
        for block in BLOCKS:
            parts += words(len(block)), ram[block.start : block.stop]
        for plan, values, tick in cases:
            parts += words(len(plan) // 8), plan, padded(values), words(bool(tick))
            parts += [padded(tick)] if tick else []
        # With all the randomness that some hosts give addresses, the sanitizer fails to start.
        command = ["setarch", "--addr-no-randomize", program]
        result = subprocess.run(
            command,
            input=b"".join(parts),
            capture_output=True,
            timeout=200,
            env={"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/bin"},
        )
        assert result.returncode == 0, result.stderr.decode()
        visits, at = [], 0
        while at < len(result.stdout):
            (size,) = struct.unpack_from("Q", result.stdout, at)
            visits.append(read_visit(result.stdout, at + 8, NO_VALUES) if size else None)
            at += 8 + size
        assert len(visits) == len(cases)
        return visits

    return copy


def words(*values):
    return array("Q", values).tobytes()


def padded(values):
    return words(*values, *[0] * (MOST_VALUES - len(values)))


def random_ram(chance, name):
    """Return memory in which most words would pass for an entry of a page table."""
    code, shift = chance.choice("QI"), 2 if name.startswith("riscv") else 0
    if name in ("aarch64", "riscv64", "riscv32"):
        code = "I" if name == "riscv32" else "Q"

    def word():
        if chance.random() < 0.03:
            return chance.getrandbits(8 * struct.calcsize(code))
        page = chance.choice([0, *(chance.randrange(0, END, PAGE) for _ in range(4))])
        return page >> shift | chance.choice([1, 1, 1, 3, 3, 3, 0xCF, chance.getrandbits(10)])

    # A page that has one word throughout lets a copy run on over several virtual pages.
    count = PAGE // struct.calcsize(code)
    pages = (
        array(code, [word() for _ in range(chance.choice([1, 8]))] * count)[:count]
        for _ in range(END // PAGE)
    )
    return b"".join(page.tobytes() for page in pages)


def random_values(chance, cpu):
    """Return what the library might read from a vCPU, with likely values more often than not."""
    fields = [field for group in cpu.field_groups for field in group if not field.is_skipped]

    def value(field):
        bits, name = 8 * struct.calcsize(field.code), field.register or ""
        page = chance.randrange(0, END, 4 * PAGE)
        if name == "priv":
            return chance.choice([0, 1, 1, 3])
        if cpu.arch.name == "aarch64" and bits == 32:  # PSTATE, as QEMU stores it.
            return chance.randrange(16)
        if name == "satp":
            return page >> 12 | (chance.choice([0, 8, 9, 10]) << 60 if bits == 64 else 1 << 31)
        if name.startswith(("TTBR", "CR3")) and chance.random() < 0.9:
            return page
        if name in ("pc", "sp", "RIP", "RSP") and chance.random() < 0.9:
            return chance.choice(
                [chance.randrange(1, END), page + PAGE, page + 8, (1 << bits) - END - page]
            )
        return chance.choice([chance.getrandbits(bits), chance.randrange(min(END, 1 << bits))])

    return (chance.random() < 0.1, *map(value, fields))


def random_policy(chance):
    def some(limit, most):
        return tuple(sorted({chance.randrange(0, limit, 8) for _ in range(chance.randrange(most))}))

    return CapturePolicy(
        depth=chance.choice([2, 4, 8]) * PAGE,
        links=some(END, 40),
        user_links=some(PAGE, 5),
        variables=some(END, 5),
    )


@cache
def plan_writer(name):
    modes = emulated_modes(CPUS[name])
    return PlanWriter(modes, [0] * 8), [Field(0, 0)] * modes.value_count


def plan_for(name, policy):
    writer, fields = plan_writer(name)
    settings = Settings(1, False, True, block_pc_size=0, depth=policy.depth, host_depth=0)
    regions = [
        Region(each.start, each.stop, number - each.start)
        for number, each in enumerate([*BLOCKS, UNPLUGGED])
    ]
    links = policy.links, policy.user_links, policy.variables
    return writer.plan(settings, fields, [], regions, *links, policy.threads)


@pytest.mark.parametrize("name", CPUS)
def test_it_copies_what_the_samplers_in_python_do(harness, name):
    chance, cpu, schemes = random.Random(name), CPUS[name], Counter()
    for _ in range(6):
        ram = random_ram(chance, name)
        regions = [Region(each.start, each.stop) for each in BLOCKS]
        cases = [(random_policy(chance), random_values(chance, cpu)) for _ in range(150)]
        visits = harness(ram, [(plan_for(name, policy), values, None) for policy, values in cases])
        memory = GuestMemory(cpu.arch, regions, lambda at, n, ram=ram: ram[at : at + n], False)
        for (policy, values), visit in zip(cases, visits, strict=True):
            state = cpu.state_from_process(values)
            if name == "x86_64" and state.bits == 64 and state.paging and state.paging.scheme < 4:
                continue  # No CPU runs 64-bit code with the page tables of 32-bit mode.
            copied, expected = visit.stack, StackCopier(policy).copy(memory, state)
            is_own_alone = not expected[0][1] and OTHER_ROOT not in dict(state.system)
            if state.bits == 16 or is_own_alone:
                # No walk follows a link from 16-bit code, or from a stack that is not there.
                copied, expected = copied[:1], expected[:1]
            assert [each for each in copied if each[1]] == [e for e in expected if e[1]], state
            code = memory.read(state.paging, state.pc - state.halted & -CODE_WINDOW, CODE_WINDOW)
            assert list(visit.code.values()) == [code] * bool(code), state
            if expected[0][1]:
                schemes[state.paging and state.paging.scheme] += 1
    assert schemes.pop(None) and len(schemes) >= SCHEMES.get(name, 0), schemes


def random_recipe(chance, depth=3, of_vcpu=()):
    """Return steps that leave one word, and that use every kind of step between them."""
    number = chance.choice(
        [0, 1, 7, 63, 2**63, 2**64 - 1, chance.randrange(END), chance.getrandbits(64)]
    )
    kind = chance.randrange(4) if depth else 0
    if not kind:
        return (chance.choice([(Op.CONSTANT, number), (Op.ADDRESS, number), *of_vcpu]),)
    one, two = random_recipe(chance, depth - 1, of_vcpu), random_recipe(chance, depth - 1, of_vcpu)
    if kind == 1:
        op = chance.choice([each for each in Op if Op.OFFSET <= each < Op.SKIP])
        sizes = {Op.LOAD: (1, 2, 4, 8), Op.SIGNED: range(1, 65), Op.UNSIGNED: range(1, 65)}
        return (*one, (op, chance.choice(sizes.get(op, [number]))))
    if kind == 2:
        return (*one, *two, (chance.choice([op for op in Op if op >= Op.ADD]), chance.randrange(2)))
    return (*one, (Op.SKIP_IF_ZERO, len(two) + 1), *two, (Op.SKIP, 1), (Op.CONSTANT, number))


def with_random_threads(chance, policy, ram):
    current = random_recipe(chance, of_vcpu=[(Op.CPU, 0), (Op.REGISTER, 10)])
    number, name = random_recipe(chance), random_recipe(chance)
    if chance.random() < 0.5:
        name = ((Op.CONSTANT, chance.randrange(END)),)
    nothing = dict.fromkeys(
        ["lists", "skip", "running", "waiting_on", "saved", "space", "code"], ()
    )
    threads = ThreadRecipes(
        current,
        (*number, (Op.INPUT, 0), (Op.XOR, 0)),
        Text(name, random_recipe(chance, 1)),
        bits=64,
        bias=PAGE,
        witness=(8, int.from_bytes(ram[8:16], "little")),
        **nothing,
    )
    return replace(policy, threads=threads)


def test_it_follows_recipes_as_python_does(harness):
    chance, cpu = random.Random(1), CPUS["riscv64"]
    ram = random_ram(chance, "riscv64")
    regions = [Region(each.start, each.stop) for each in BLOCKS]
    memory = GuestMemory(cpu.arch, regions, lambda at, n: ram[at : at + n], False)
    cases = [
        (with_random_threads(chance, CapturePolicy(depth=PAGE), ram), random_values(chance, cpu))
        for _ in range(3000)
    ]
    visits = harness(ram, [(plan_for("riscv64", policy), values, None) for policy, values in cases])
    named = 0
    for (policy, values), visit in zip(cases, visits, strict=True):
        state = cpu.state_from_process(values)._replace(privilege=Privilege.KERNEL)
        assert visit.thread == Labeller(policy.threads).label(memory, 3, state), policy.threads
        named += bool(visit.thread and visit.thread.name)
    assert named > 50


@pytest.mark.parametrize("name", CPUS)
def test_no_plan_and_no_tick_makes_it_leave_its_memory(harness, name):
    chance, cpu, cases = random.Random(name), CPUS[name], []
    ram = random_ram(chance, name)
    for _ in range(300):
        plan = array("Q", plan_for(name, with_random_threads(chance, random_policy(chance), ram)))
        for _ in range(chance.choice([0, 1, 3, len(plan) // 100])):
            at = chance.randrange(len(plan))
            plan[at] = chance.choice([0, 1, 2**64 - 1, plan[at] ^ 1 << chance.randrange(64)])
        if chance.random() < 0.05:
            del plan[chance.randrange(len(plan)) :]
        cases.append((plan.tobytes(), random_values(chance, cpu), random_values(chance, cpu)))
    visits = harness(ram, cases)
    assert None in visits and any(visit and visit.tick_stack for visit in visits)
