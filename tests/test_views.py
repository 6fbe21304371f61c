"""The views of `report`, and `annotate`."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from support.guests import has_leaves
from support.phases import phases_kernel
from support.ports import port_guest, port_kernel
from support.product import record, without_busy_host_note
from support.qemu import Guest
from support.simulated import save, shuffled

from guestprof.demo.build import SOURCE, compile_kernel
from guestprof.output.scale import Scale
from guestprof.profile.model import Frame

COPY = [Frame("copy", "/src/mem.c", line, "/src/mem.c") for line in (10, 20)]
COUNTS = {
    ("main", "read", COPY[0]): 50,
    ("main", "write", COPY[1]): 20,
    ("main", "write"): 25,
    ("main",): 5,
}


@pytest.fixture
def view(cli):
    save(shuffled(COUNTS, rate=100), Path("guestprof.data"))

    def view(key, fields, *flags):
        rows = json.loads(cli("report", "--json", *flags).out)[key]
        return [tuple(row[field] for field in fields.split()) for row in rows]

    return view


def test_the_call_tree_and_the_inverted_one(view, cli):
    assert view("tree", "depth name self total", "--tree") == [
        (0, "main", 5, 100),
        *[(1, "read", 0, 50), (2, "copy", 50, 50)],
        *[(1, "write", 25, 45), (2, "copy", 20, 20)],
    ]
    assert view("inverted", "depth name total", "--inverted")[:5] == [
        (0, "copy", 70),
        *[(1, "read", 50), (2, "main", 50)],
        *[(1, "write", 20), (2, "main", 20)],
    ]
    lines = cli("report", "--tree", "-n", 3).out.splitlines()
    assert [line[lines[3].index("main") :] for line in lines[3:6]] == ["main", "  read", "    copy"]
    assert "smaller branches" in lines[6]


def test_callers_and_callees(view, cli):
    assert view("callers", "name total", "--callers", "copy") == [("read", 50), ("write", 20)]
    assert view("callees", "name total", "--callees", "wri") == [("copy", 20)]
    assert re.search(r"25 .* 55.6% +\[self\]", cli("report", "--callers", "write").out)
    assert "Did you mean 'write'" in cli("report", "--callers", "wrote", status=1).err
    assert "matches 2 functions" in cli("report", "--callers", "r", status=1).err


def test_lines_and_seconds(view, cli):
    rows = view("lines", "file line self self_seconds", "--lines")
    assert rows[0] == ("/src/mem.c", 10, 50, 0.5) and ("/src/mem.c", 20, 20, 0.2) in rows
    assert "exact only to its block" in cli("report", "--lines").err
    assert "one view" in cli("report", "--lines", "--tree", status=2).err


def test_a_margin_is_that_of_a_95_percent_interval():
    scale = Scale(10_000, has_margins=True)
    assert scale.margin(5000) == pytest.approx(0.0098, abs=1e-4)
    assert scale.margin(0) == pytest.approx(3.84 / 10_004, rel=0.01)


def test_long_names_are_shortened_to_fit_stay_apart_and_can_be_typed_back(cli, monkeypatch):
    inner = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
    names = [f"Kernel::Table<{inner}, {kind}>::insert({inner} const&)" for kind in ("int", "long")]
    names.append(
        f"<alloc::vec::Vec<{'core::option::Option<' * 5}u8>>>>>> as core::ops::Drop>::drop"
    )
    Path("file").write_text("".join(f"{name} {9 - n}\n" for n, name in enumerate(names)))
    monkeypatch.setenv("COLUMNS", "100")
    heading, *lines = cli("report", "file").out.splitlines()[2:]
    shown = [line[heading.index("Function") :] for line in lines]
    assert max(map(len, lines)) <= 100 and len(set(shown)) == 3 and shown[2].endswith("::drop")
    for short, name in zip(shown, names, strict=True):
        assert (
            json.loads(cli("report", "file", "--json", "--callers", short).out)["function"]["name"]
            == name
        )
        assert name in cli("report", "file", "--full-names").out


def test_addresses_modules_and_programs_of_a_real_recording(cli):
    with Guest("-kernel", phases_kernel()) as guest:
        record(guest)
    figures = {
        view: json.loads(cli("report", "--json", f"--{view}").out)
        for view in ("addresses", "modules", "programs")
    }
    total = figures["modules"]["total"]
    assert sum(row["self"] for row in figures["addresses"]["addresses"]) == total
    assert all(row["address"].startswith("0x10") for row in figures["addresses"]["addresses"])
    assert [(row["name"], row["self"]) for row in figures["modules"]["modules"]] == [
        ("phases", total)
    ]
    assert (
        figures["programs"]["programs"][0].items() >= {"name": "[kernel]", "total": total}.items()
    )


def test_annotate_puts_samples_beside_source_and_instructions(cli):
    shutil.copytree(SOURCE, "source")
    sources, kernel = sorted(Path("source").absolute().glob("*.c")), Path("kernel").absolute()
    compile_kernel(sources, kernel)
    with Guest("-kernel", kernel) as guest:
        record(guest, until=has_leaves("find_region_linear", least=50))
    printed = cli("annotate", "find_region_linear")
    assert "exact only to its block" in printed.out and not without_busy_host_note(printed.err)
    own = int(re.search(r"self ([\d,]+) samples", printed.out)[1])
    source, _, instructions = printed.out.partition("Instruction\n")
    for part in (source, instructions):
        assert sum(map(int, re.findall(r"^ *(\d+) +[\d.]+% +\d+ +[\d.]+%", part, re.M))) == own
    assert re.search(r"%.* (for \(struct region|if \(region->start)", source)
    assert re.search(r"cmp .*regions.c:\d+", instructions)

    Path("source").rename("moved")
    assert "--source-dir" in cli("annotate", "find_region_linear").err
    assert "region->next" in cli("annotate", "find_region_linear", "--source-dir", "moved").out
    os.utime("moved/regions.c", (2**33, 2**33))
    assert "has changed" in cli("annotate", "find_region_linear", "--source-dir", "moved").err
    shutil.copy(phases_kernel(), kernel)
    printed = cli("annotate", "find_region_linear", "--source-dir", "moved")
    assert "kernel has changed since the recording" in printed.err
    assert "Instruction\n" not in printed.out


@pytest.mark.parametrize(
    ("name", "call"), [("aarch64", "bl"), ("cortex-m", "bl"), ("riscv64", "jal")]
)
def test_annotate_spells_other_cpus_instructions(cli, name, call):
    with port_guest(name, port_kernel(name)) as guest:
        record(guest, samples=20)
    listing = cli("annotate", "level3", "--no-source").out
    assert re.search(rf"% +\w+ +(c\.)?{call}.* <level4>", listing), listing
