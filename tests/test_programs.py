"""User programs and modules in Debian's kernel."""

import json
import lzma
import re
import shutil
from collections import Counter
from itertools import compress, pairwise
from pathlib import Path

import pytest
from support.guests import binutil
from support.product import record, recording, run
from support.userland import DYNAMIC, STATIC, Userland, arm64_userland

from guestprof.profile.model import Ending

WORKERS = DYNAMIC + STATIC
OWN = re.compile(rf"({'|'.join(WORKERS)})_")
# What each of a worker's own functions may be called from.
CALLERS = {"leaf": "{}_middle", "middle": "main", "sort": "main", "read": "main"}


@pytest.fixture(scope="module")
def guest():
    with Userland() as guest:
        yield guest


def samples(after_s=0):
    """Counts of busy samples by (program, is user mode, functions from the root, is whole)."""
    profile, counts = recording(), Counter()
    each = profile.samples
    rows = zip(each.context, each.privilege, each.stack, each.idle, strict=True)
    rows = compress(rows, each.time_ns >= after_s * 1e9)
    for (context, is_user, number, idle), count in Counter(rows).items():
        stack, program = profile.stacks[number], profile.contexts[context].program
        names = tuple(profile.locations[at].frames[-1].function for at in stack.locations[::-1])
        assert not (idle and program)
        counts[program, bool(is_user), names, stack.ending is Ending.WHOLE] += count * (not idle)
    return +counts


def owners(names):
    return {found[1] for name in names if (found := OWN.match(name))}


def assert_none_is_wrong(counts):
    for program, _, names, _ in counts:
        assert len(owners(names) | {program} - {None, "busybox"}) <= 1, (program, names)
        for caller, name in pairwise(names):
            worker, _, job = name.partition("_")
            if worker in WORKERS and job in CALLERS:
                assert caller == CALLERS[job].format(worker), names


def share(counts, is_wanted, is_right):
    wanted = {key: count for key, count in counts.items() if is_wanted(*key)}
    assert sum(wanted.values()) > 40
    result = sum(count for key, count in wanted.items() if is_right(*key)) / sum(wanted.values())
    print(f"{result:.2%} of {sum(wanted.values())}")
    return result


def in_user_mode(_program, is_user, _names, _is_whole):
    return is_user


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_debians_arm64_kernel_with_two_programs_at_one_address():
    guest, vmlinux, sysroot = arm64_userland()
    with guest:
        told = record(guest, "-e", vmlinux, "--sysroot", sysroot, "-r", 1000, seconds=3)
    assert "warning" not in told and "at its link address" not in told
    assert_none_is_wrong(counts := samples())
    assert {"gamma_leaf", "delta_leaf"} <= {names[-1] for *_, names, _ in counts}
    assert share(counts, in_user_mode, lambda program, *_: program in STATIC) >= 0.95
    carried_on = share(
        samples(after_s=1.5),
        lambda _, __, names, ___: "vfs_read" in names,
        lambda program, _, names, is_whole: is_whole and f"{program}_read" in names,
    )
    assert carried_on >= 0.9


@pytest.mark.parametrize("engine", ["direct", "stop"])
def test_two_dynamic_programs_and_a_static_one(guest, engine):
    with guest.running("alpha", "beta", "gamma"):
        files = ("-e", guest.vmlinux, "--sysroot", guest.sysroot)
        told = record(guest, *files, "--engine", engine, "-r", 300, seconds=7)
    assert "warning" not in told
    counts = samples()
    assert_none_is_wrong(counts)
    assert {program for program, *_ in counts} >= {"alpha", "beta", "gamma"}

    def is_named(program, _, names, is_whole):
        has_stack = is_whole and names[0] == "_start" and "main" in names
        return program in WORKERS and has_stack and not names[-1].startswith("[")

    assert share(counts, in_user_mode, is_named) >= 0.95
    assert {"shared_mix", "alpha_leaf", "beta_leaf"} <= {
        n for *_, names, _ in counts for n in names
    }
    # Samples come without the user stack until the sampler has been told where to find it.
    carried_on = share(
        samples(after_s=4),
        lambda _, __, names, ___: "vfs_read" in names,
        lambda program, _, names, __: f"{program}_read" in names and names[0] == "_start",
    )
    assert carried_on >= 0.9
    profile = recording()
    for number, location in enumerate(profile.locations):
        assert (number in profile.kernel_locations) == (location.address >> 63 == 1)


def test_short_lived_programs_that_hand_on_their_page_tables(guest):
    """Two of them are linked at the same address."""
    with guest.running("gamma 40; delta 40; alpha 40; beta 40"):
        record(guest, "-e", guest.vmlinux, "--sysroot", guest.sysroot, "-r", 2000, seconds=4)
    counts = samples()
    assert_none_is_wrong(counts)
    in_own_code = share(
        counts, lambda _, __, names, ___: OWN.match(names[-1]), lambda program, *_: program
    )
    assert in_own_code >= 0.8
    profile = recording()
    pairs = set(zip(profile.samples.space, profile.samples.context, strict=True))
    users = Counter(space for space, _ in pairs)
    assert max(users.values()) >= 3
    # However many addresses ASLR gave it.
    assert sum(each.path.endswith("libc.so.6") for each in profile.mappings) == 1


def test_programs_given_one_by_one_with_no_kernel_and_no_stacks(guest):
    files = [f"-e{guest.sysroot}/bin/{name}" for name in ("delta", "gamma")]
    with guest.running("gamma"):
        told = record(guest, *files, "--no-stacks", seconds=1)
    counts = samples()
    assert share(counts, in_user_mode, lambda program, *_: program == "gamma") >= 0.9
    assert_none_is_wrong(counts)
    assert "delta does not match" in told and "gamma does not" not in told


def test_a_program_that_is_not_in_the_sysroot_is_not_taken_for_its_sibling(guest):
    shutil.copytree(guest.sysroot, "less", ignore=shutil.ignore_patterns("alpha", "gamma"))
    with guest.running("alpha", "gamma"):
        record(guest, "--sysroot", "less", seconds=1.5)
    counts = samples()
    assert {program for program, *_ in counts} <= {None, "busybox"}
    leaves = {names[-1] for *_, names, _ in counts}
    assert {"shared_mix", "[user]"} <= leaves and not owners(leaves)


def programs_in_loop(after_s):
    counts = Counter()
    for (program, _, names, _), count in samples(after_s).items():
        counts[program] += count * (names[-1] == "twin_loop")
    return +counts


def test_constants_tell_twins_apart_and_a_tie_names_only_the_function(guest):
    for name, expected in ("castor", "castor"), ("pollux", "pollux"), ("romulus", None):
        with guest.running(name):
            record(guest, "--sysroot", guest.sysroot, "-r", 200, seconds=4 if expected else 2)
        assert set(programs_in_loop(after_s=0)) <= {expected, None}
        # The sampler has first to be told which pages tell them apart.
        counts = programs_in_loop(after_s=2.5 if expected else 0)
        assert counts[expected] > 0.6 * counts.total() > 0
    assert not any("romulus" in each.path or "remus" in each.path for each in recording().mappings)


def test_a_stripped_program_takes_its_names_from_the_given_copy(guest):
    shutil.copytree(guest.sysroot, "stripped")
    binutil("strip", "stripped/bin/gamma", "stripped/bin/delta")
    with guest.running("gamma", "delta"):
        record(guest, "--sysroot", "stripped", "-e", guest.sysroot / "bin/gamma", seconds=1)
    leaves = {(program, names[-1]) for program, is_user, names, _ in samples() if is_user}
    assert ("gamma", "gamma_leaf") in leaves
    assert {name for program, name in leaves if program == "delta"} == {"[delta]"}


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
    with guest.running("dd if=/dev/vda of=/dev/null iflag=direct bs=512 count=2000 2>&-"):
        told = record(guest, "-e", guest.vmlinux, "--sysroot", "modules", seconds=3)
    assert "warning" not in told and "of virtio_ring.ko.xz at 0xffffffffc" in told
    profile, checked = recording(), set()
    for each in profile.locations:
        if each.mapping is not None and ".ko" in profile.mappings[each.mapping].path:
            start = max(at for at, _ in symbols if at <= each.address - each.is_return)
            assert (start, each.frames[-1].function) in symbols
            checked.add(Path(profile.mappings[each.mapping].path).name)
    assert checked >= {"virtio_ring.ko.xz", "virtio_blk.ko", "virtio_pci.ko"}
    counts = samples()
    through_modules = share(
        counts,
        lambda _, __, names, ___: any(name.startswith("virt") for name in names),
        lambda _, __, names, is_whole: is_whole and "[unknown]" not in names,
    )
    assert through_modules >= 0.9
