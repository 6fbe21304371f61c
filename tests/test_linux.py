"""Debian's own kernels, with KASLR and two busy vCPUs, given only their vmlinux."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import capstone
import pytest
from support.guests import address_of
from support.linux import READY, SUITES, debian_kernel
from support.product import own_shares, record, recording, run
from support.qemu import HEADLESS, QEMU, Guest

from guestprof.arch import cpu_named
from guestprof.arch.x86.orc import OrcTable
from guestprof.binary.cfi import CfiTable
from guestprof.binary.image import Image
from guestprof.profile.model import Ending

ENTRY_POINT = re.compile(
    r"entry_SYSCALL_64.*|asm_.*|ret_from_fork.*|(secondary|common)_startup_64.*"
    r"|common_interrupt_return|error_(entry|return)|rewind_stack_and_make_dead"
)
KERNELS = (SUITES[0], pytest.param(SUITES[1], marks=[pytest.mark.slow, pytest.mark.timeout(900)]))
RETPOLINE = re.compile(r"__x86_indirect_.*")


class CallGraph:
    """Checks steps against the kernel's instructions, with none of the unwinder's code."""

    def __init__(self, image, text):
        self._image, self._text = image, text
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self.instructions = cache(self._instructions)
        self.reach = cache(self._reach)

    def _instructions(self, symbol):
        start = symbol.start - self._image.code[0].start
        decoded = self._capstone.disasm_lite(
            self._text[start : start + symbol.end - symbol.start], symbol.start
        )
        return {at + size: (name.split()[-1], operand) for at, size, name, operand in decoded}

    def _reach(self, operand):
        """The functions that a call or jump can arrive in. None is anywhere."""
        reached, waiting = set(), [operand]
        while waiting:
            operand = waiting.pop()
            symbol = self._image.symbols.at(int(operand, 16)) if operand.startswith("0x") else None
            if symbol is None or RETPOLINE.fullmatch(symbol.name):
                reached.add(None)
            elif symbol not in reached:
                reached.add(symbol)
                body = self.instructions(symbol).values()
                waiting += [operand for name, operand in body if name.startswith("j")]
        return reached

    def leads_to(self, return_address, callee):
        name, operand = self.instructions(self._image.symbols.at(return_address - 1)).get(
            return_address, ("", "")
        )
        return name == "call" and bool({None, self._image.symbols.at(callee)} & self.reach(operand))


def is_in_kernel(profile):
    return (profile.samples.privilege == 0) & (profile.samples.idle == 0)


@pytest.mark.parametrize("engine", ["inside", pytest.param("direct", marks=pytest.mark.slow)])
@pytest.mark.parametrize("suite", KERNELS)
def test_a_busy_linux_is_named_and_unwound(suite, engine):
    linux = debian_kernel(suite)
    image = Image(linux.vmlinux)
    with Guest(*linux.arguments(), ready=READY) as guest:
        told = record(
            guest,
            "-e",
            linux.vmlinux,
            until=lambda profile: is_in_kernel(profile).sum() >= 4000,
            samples=4000,
        )
        text = int(re.search(r"text at (\w+)", guest.console)[1], 16)
        # The kernel rewrites many of its calls at boot, so the file does not say where they lead.
        guest.monitor.human(
            f'memsave {text:#x} {len(image.code[0].data)} "{Path("text").absolute()}"'
        )
    bias = text - address_of(linux.vmlinux, "_stext")
    assert f"Using engine {engine}" in told and "warning" not in told
    profile = recording()
    assert [each.bias for each in profile.mappings] == [bias]
    graph = CallGraph(image, Path("text").read_bytes())

    def is_right(stack):
        frames = [profile.locations[each] for each in stack.locations]
        if stack.ending is not Ending.WHOLE or any(each.mapping is None for each in frames):
            return False
        addresses = [each.address - bias for each in frames]
        inside = [address - each.is_return for address, each in zip(addresses, frames, strict=True)]
        steps = zip(addresses[1:], frames[1:], inside, strict=False)
        return ENTRY_POINT.fullmatch(image.symbols.at(inside[-1]).name) and all(
            graph.leads_to(address, callee)
            if frame.is_return
            else ENTRY_POINT.fullmatch(image.symbols.at(callee).name)
            for address, frame, callee in steps
        )

    samples = profile.samples
    in_kernel = is_in_kernel(profile)
    kernel = Counter(profile.stacks[each] for each in samples.stack[in_kernel])
    named = sum(
        n
        for stack, n in kernel.items()
        if profile.locations[stack.locations[0]].frames[0].function[0] != "["
    )
    right = sum(n for stack, n in kernel.items() if is_right(stack))
    print(
        f"{kernel.total()} samples, {named / kernel.total():.2%} named, "
        f"{right / kernel.total():.2%} right"
    )
    assert set(samples.cpu[in_kernel]) == {0, 1}
    assert named >= 0.99 * kernel.total()
    assert right >= 0.97 * kernel.total()
    assert own_shares()["[user]"] > 0.02
    assert any(len(each.frames) > 2 and each.frames[0].line for each in profile.locations)


@pytest.mark.slow
@pytest.mark.parametrize("suite", KERNELS)
def test_orc_and_debug_frame_agree_in_compiled_code(suite):
    image, isa = Image(debian_kernel(suite).vmlinux), cpu_named("x86_64").instruction_set(64)
    orc = OrcTable(*image.section(".orc_unwind_ip"), image.section(".orc_unwind")[1])
    dwarf = CfiTable(isa, ".debug_frame", image.section)
    graph, text = CallGraph(image, image.code[0].data), image.code[0]
    outcomes = Counter()
    for symbol in {image.symbols.at(at) for at in range(text.start, text.end, 20_011)} - {None}:
        calls = [end for end, (name, _) in graph.instructions(symbol).items() if name == "call"]
        for end in calls[:8]:
            ours, theirs = orc.rule_at(end - 1), dwarf.rule_at(end - 1)
            if ours and theirs:
                outcomes[ours[:2] == theirs[:2]] += 1
    assert outcomes[True] > 2000 and outcomes[False] < 0.01 * outcomes[True]


@pytest.mark.slow
def test_a_boot_and_a_typed_command_with_the_stop_engine():
    linux = debian_kernel()
    command = [QEMU, *HEADLESS, "-serial", "stdio", *linux.arguments("")]
    work = "dd if=/dev/urandom of=/dev/null bs=1M count=40; echo all done"
    markers = ("--start-on", "/ # ", "--send", work, "--stop-on", "all done")
    shown = run(
        "record", "--engine", "stop", "-e", linux.vmlinux, *markers, "--", *command, timeout=200
    )
    assert "40+0 records out" in shown.stdout
    profile = recording()
    assert profile.whole_share() >= 0.97 and 0.2 < profile.idle / profile.total < 0.7
    idle = run("export", "--idle").stdout
    assert ";do_idle;" in idle and "[truncated];start_secondary" not in idle
    assert re.search(r"^entry_SYSCALL_64;.*;vfs_read;.*chacha", run("export").stdout, re.M)
