"""User programs and modules in Debian's kernel."""

import json
import lzma
import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from support.guests import binutil
from support.learning import record_after_learning
from support.marks import slow_for
from support.product import record, recording, run
from support.userland import DYNAMIC, STATIC, Userland, arm64_userland

from guestprof.profile.model import UNKNOWN_PROGRAM, Ending

WORKERS = DYNAMIC + STATIC
OWN = re.compile(rf"({'|'.join(WORKERS)})_")
# What each of a worker's own functions may be called from.
CALLERS = {"leaf": "{}_middle", "middle": "main", "sort": "main", "read": "main"}


@pytest.fixture(scope="module")
def guest():
    with Userland(inside=True) as guest:
        yield guest


class Sample(NamedTuple):
    program: str | None
    is_user: bool
    # The functions, from the root.
    names: tuple[str, ...]
    is_whole: bool


def samples(profile=None):
    """Return the busy samples in the order of time. The default is guestprof.data."""
    profile, found = profile or recording(), []
    paths = [
        tuple(profile.locations[at].frames[-1].function for at in stack.locations[::-1])
        for stack in profile.stacks
    ]
    each = profile.samples
    rows = zip(each.context, each.privilege, each.stack, each.idle, strict=True)
    for context, is_user, stack, is_idle in rows:
        program = profile.contexts[context].program
        assert not (is_idle and program)
        if not is_idle:
            is_whole = profile.stacks[stack].ending is Ending.WHOLE
            found.append(Sample(program, bool(is_user), paths[stack], is_whole))
    return found


def owners(names):
    return {found[1] for name in names if (found := OWN.match(name))}


def assert_none_is_wrong(found):
    for program, _, names, _ in set(found):
        assert len(owners(names) | {program} - {None, "busybox", UNKNOWN_PROGRAM}) <= 1, (
            program,
            names,
        )
        for caller, name in pairwise(names):
            worker, _, job = name.partition("_")
            if worker in WORKERS and job in CALLERS:
                assert caller == CALLERS[job].format(worker), names


def share(found, is_right):
    assert len(found) > 40
    result = sum(bool(is_right(each)) for each in found) / len(found)
    print(f"{result:.2%} of {len(found)}")
    return result


def in_user_mode(profile=None):
    return [each for each in samples(profile) if each.is_user]


def leaves(found):
    return {each.names[-1] for each in found}


def is_carried_on(sample):
    """Whether a read's stack goes on from the kernel into the program that asked."""
    names = sample.names
    return sample.is_whole and f"{sample.program}_read" in names and names[0] == "_start"


def reads(profile):
    return [each for each in samples(profile) if "vfs_read" in each.names]


def record_reads(guest, *arguments, until):
    """Samples come without the user stack until the sampler has been told where to find it."""
    return record_after_learning(guest, *arguments, select=reads, learns_from=10, until=until)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_debians_arm64_kernel_with_two_programs_at_one_address():
    def is_enough(profile):
        found = in_user_mode(profile)
        has_both = {"gamma_leaf", "delta_leaf"} <= leaves(found)
        return has_both and len(found) >= 500 and len(reads(profile)) >= 200

    guest, vmlinux, sysroot = arm64_userland()
    with guest:
        files = ("-e", vmlinux, "--sysroot", sysroot)
        told, later = record_reads(guest, *files, "-r", 1000, until=is_enough)
    assert "warning" not in told and "at its link address" not in told
    assert_none_is_wrong(samples())
    assert share(in_user_mode(), lambda each: each.program in STATIC) >= 0.95
    assert share(reads(later), is_carried_on) >= 0.9


@pytest.mark.parametrize("engine", slow_for(["inside", "direct", "stop"], "direct", "stop"))
def test_two_dynamic_programs_and_a_static_one(guest, engine):
    def is_enough(profile):
        found = in_user_mode(profile)
        has_all = {"shared_mix", "alpha_leaf", "beta_leaf", "gamma_leaf"} <= leaves(found)
        return has_all and len(found) >= 300 and len(reads(profile)) >= 150

    def is_named(each):
        has_stack = each.is_whole and each.names[0] == "_start" and "main" in each.names
        return each.program in WORKERS and has_stack and not each.names[-1].startswith("[")

    with guest.running("alpha", "beta", "gamma"):
        files = ("-e", guest.vmlinux, "--sysroot", guest.sysroot)
        told, later = record_reads(guest, *files, "--engine", engine, "-r", 300, until=is_enough)
    assert "warning" not in told
    assert_none_is_wrong(samples())
    assert {each.program for each in samples()} >= {"alpha", "beta", "gamma"}
    assert share(in_user_mode(), is_named) >= 0.95
    assert share(reads(later), is_carried_on) >= 0.9
    profile = recording()
    for number, location in enumerate(profile.locations):
        assert (number in profile.kernel_locations) == (location.address >> 63 == 1)


def test_short_lived_programs_that_hand_on_their_page_tables(guest):
    """Two of them are linked at the same address."""

    def in_own_code(profile=None):
        return [each for each in samples(profile) if OWN.match(each.names[-1])]

    def most_users_of_one_space(profile):
        pairs = set(zip(profile.samples.space, profile.samples.context, strict=True))
        programs = [each.program for each in profile.contexts]
        spaces = (space for space, context in pairs if programs[context] != UNKNOWN_PROGRAM)
        return max(Counter(spaces).values())

    def is_enough(profile):
        return len(in_own_code(profile)) >= 500 and most_users_of_one_space(profile) >= 3

    with guest.running("gamma 200; delta 200; alpha 200; beta 200"):
        files = ("-e", guest.vmlinux, "--sysroot", guest.sysroot)
        record(guest, *files, "-r", 500, samples=6000, until=is_enough)
    assert_none_is_wrong(samples())
    assert share(in_own_code(), lambda each: each.program) >= 0.8
    # However many addresses ASLR gave it.
    assert sum(each.path.endswith("libc.so.6") for each in recording().mappings) == 1


def test_programs_given_one_by_one_with_no_stacks(guest):
    files = [f"-e{guest.sysroot}/bin/{name}" for name in ("delta", "gamma")]
    with guest.running("gamma"):
        told = record(
            guest, *files, "--no-stacks", until=lambda profile: len(in_user_mode(profile)) >= 200
        )
    assert share(in_user_mode(), lambda each: each.program == "gamma") >= 0.9
    assert_none_is_wrong(samples())
    # The kernel's file lies beside its image, so no code is left that could be delta's.
    assert "vmlinux" in told and "does not match" not in told


def test_a_program_that_is_not_in_the_sysroot_is_not_taken_for_its_sibling(guest):
    def is_enough(profile):
        found = in_user_mode(profile)
        return len(found) >= 300 and {"shared_mix", "[user]"} <= leaves(found)

    shutil.copytree(guest.sysroot, "less", ignore=shutil.ignore_patterns("alpha", "gamma"))
    with guest.running("alpha", "gamma"):
        record(guest, "--sysroot", "less", until=is_enough)
    assert {each.program for each in samples()} <= {None, "busybox", UNKNOWN_PROGRAM}
    assert not owners(leaves(samples()))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        pytest.param("castor", "castor", marks=pytest.mark.slow),
        ("pollux", "pollux"),
        ("romulus", None),
    ],
)
def test_constants_tell_twins_apart_and_a_tie_names_only_the_function(guest, name, expected):
    def in_loop(profile=None):
        return [each for each in samples(profile) if each.names[-1] == "twin_loop"]

    with guest.running(name):
        # The sampler has first to be told which pages tell them apart, and then to survey again.
        _, later = record_after_learning(
            guest,
            *("--sysroot", guest.sysroot),
            select=in_loop,
            learns_from=1,
            rounds=2,
            until=lambda profile: len(in_loop(profile)) >= 300,
        )
    assert {each.program for each in in_loop()} <= {expected, None}
    assert share(in_loop(later), lambda each: each.program == expected) >= 0.9
    assert not any("romulus" in each.path or "remus" in each.path for each in recording().mappings)


def test_a_stripped_program_takes_its_names_from_the_given_copy(guest):
    def is_enough(profile):
        counts = Counter(each.program for each in in_user_mode(profile))
        return min(counts["gamma"], counts["delta"]) >= 50

    shutil.copytree(guest.sysroot, "stripped")
    binutil("strip", "stripped/bin/gamma", "stripped/bin/delta")
    with guest.running("gamma", "delta"):
        record(guest, "--sysroot", "stripped", "-e", guest.sysroot / "bin/gamma", until=is_enough)
    assert "gamma_leaf" in leaves(each for each in in_user_mode() if each.program == "gamma")
    assert leaves(each for each in in_user_mode() if each.program == "delta") == {"[delta]"}


def test_a_dump_shows_the_program_beneath_the_kernel(guest):
    with guest.running("alpha"):
        files = ("-e", guest.vmlinux, "--sysroot", guest.sysroot)
        dump = run("dump", "--qmp", guest.qmp, *files, "--json").stdout
    assert json.loads(dump) and '"main"' in dump and "worker.c" in dump


def test_modules_are_named_and_unwound_even_when_packed(guest):
    names = ("virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev")
    guest.shell("; ".join(f"insmod /modules/{n}.ko" for n in (*names, "virtio_pci", "virtio_blk")))
    listing = guest.shell("grep -F '[virtio' /proc/kallsyms")
    symbols = sorted(
        (int(at, 16), name) for at, name in re.findall(r"(\w{16}) [tT] (\w+)", listing)
    )
    shutil.copytree(guest.sysroot / "modules", "modules")
    ring = Path("modules/virtio_ring.ko")
    ring.with_suffix(".ko.xz").write_bytes(lzma.compress(ring.read_bytes()))
    ring.unlink()
    modules = {"virtio_ring.ko.xz", "virtio_blk.ko", "virtio_pci.ko"}

    def through_modules(profile=None):
        return [
            each for each in samples(profile) if any(name.startswith("virt") for name in each.names)
        ]

    def is_enough(profile):
        files = {Path(each.path).name for each in profile.mappings}
        return files >= modules and len(through_modules(profile)) >= 200

    with guest.running("dd if=/dev/vda of=/dev/null iflag=direct bs=512 count=2000 2>&-"):
        told = record(guest, "-e", guest.vmlinux, "--sysroot", "modules", until=is_enough)
    assert "warning" not in told and "of virtio_ring.ko.xz at 0xffffffffc" in told
    profile, checked = recording(), set()
    for each in profile.locations:
        if each.mapping is not None and ".ko" in profile.mappings[each.mapping].path:
            start = max(at for at, _ in symbols if at <= each.address - each.is_return)
            assert (start, each.frames[-1].function) in symbols
            checked.add(Path(profile.mappings[each.mapping].path).name)
    assert checked >= modules
    assert (
        share(through_modules(), lambda each: each.is_whole and "[unknown]" not in each.names)
        >= 0.9
    )
