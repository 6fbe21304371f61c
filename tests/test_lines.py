"""Functions, lines and inlined frames, for each way in which toolchains write debug data."""

import json
import random
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support.guests import GCC, address_of, binutil
from support.marks import slow_for
from support.programs import ZIG

from guestprof.binary.image import Image
from guestprof.symbolize.demangle import demangle
from guestprof.symbolize.names import Namer

SOURCES = Path(__file__).parent / "programs"
BARE = ("-O2", "-g", "-nostdlib", "-static", "-fno-stack-protector", "-ffreestanding")

# gcc links with GNU ld, and zig's clang with lld.
COMPILERS = {
    "gcc-x86_64": GCC,
    "gcc-i386": (*GCC, "-m32"),
    "gcc-aarch64": ("aarch64-linux-gnu-gcc",),
    "gcc-thumb": ("arm-linux-gnueabihf-gcc", "-mthumb"),
    "gcc-riscv64": ("riscv64-linux-gnu-gcc",),
    "clang-x86_64": (*ZIG, "-target", "x86_64-freestanding-none"),
    "clang-i386": (*ZIG, "-target", "x86-freestanding-none"),
    "clang-aarch64": (*ZIG, "-target", "aarch64-freestanding-none"),
    "clang-arm": (*ZIG, "-target", "arm-freestanding-eabi"),
    "clang-thumb": (*ZIG, "-target", "thumb-freestanding-eabi", "-mcpu=cortex_m3"),
    "clang-riscv64": (*ZIG, "-target", "riscv64-freestanding-none"),
    "clang-riscv32": (*ZIG, "-target", "riscv32-freestanding-none"),
}
COLLECTED = ("-ffunction-sections", "-Wl,--gc-sections")
FORMS = {
    "dwarf-4": ("-gdwarf-4",),
    "dwarf-5": ("-gdwarf-5",),
    "lto": ("-flto",),
    "gc-sections": COLLECTED,
}


def run_tool(*command):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=200)


def build(compiler, *flags, sources=("first.c", "second.c"), output="program"):
    run_tool(*compiler, *BARE, *flags, *(SOURCES / name for name in sources), "-o", output)
    return Path(output)


def build_rust(*flags):
    linking = ("-Clink-arg=-nostartfiles", "-Cpanic=abort")
    run_tool("rustc", "-O", "-g", *linking, *flags, SOURCES / "generic.rs", "-o", "program")
    return Path("program")


def all_frames(program):
    """Return the frames at every byte of every function, and what the user would be told."""
    with closing(Image(program)) as image:
        namer = Namer(image)
        functions = [each for each in image.symbols if each.is_function]
        frames = {at: namer.frames(at) for each in functions for at in range(each.start, each.end)}
        return frames, [str(each) for each in image.notices]


def places(frames):
    return [(each.function, Path(each.file or "").name, each.line) for each in frames]


def places_by_llvm(program, addresses):
    command = ["llvm-symbolizer", "--output-style=JSON", "--no-demangle", f"--obj={program}"]
    text = "".join(f"{each:#x}\n" for each in addresses)
    rows = subprocess.check_output(command, input=text, text=True, timeout=120).splitlines()
    return [
        [
            (demangle(each["FunctionName"]), Path(each["FileName"]).name, each["Line"])
            for each in json.loads(row)["Symbol"]
        ]
        for row in rows
    ]


def check_against_llvm(program, reference=None, inlined="poke"):
    frames, told = all_frames(program)
    assert told == []
    compared = 0
    for (at, ours), theirs in zip(
        frames.items(), places_by_llvm(reference or program, frames), strict=True
    ):
        *inner, (name, *place) = places(ours)
        *their_inner, (their_name, *their_place) = theirs
        # An instance of a generic has more to its name. llvm may give a RISC-V label's.
        assert name.startswith(their_name) or their_name.startswith(".L"), f"{at:#x}"
        assert inner == their_inner, f"{at:#x}"
        assert place == their_place or place[1] == their_place[1] == 0, f"{at:#x}"
        compared += bool(place[1])
    assert compared > len(frames) / 2
    assert any(each.function.endswith(inlined) for stack in frames.values() for each in stack[:-1])


@pytest.mark.parametrize("form", slow_for(FORMS, "dwarf-4", "gc-sections"))
@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_instruction_is_named_as_llvm_names_it(compiler, form):
    check_against_llvm(build(COMPILERS[compiler], *FORMS[form]))


@pytest.mark.parametrize(
    ("compiler", "flag"), [("gcc-x86_64", "-g1"), ("clang-x86_64", "-gline-tables-only")]
)
def test_line_tables_alone(compiler, flag):
    program = build(COMPILERS[compiler], flag)
    check_against_llvm(program)
    start = address_of(program, "without_inlined_code")
    assert all_frames(program)[0][start][0].file.endswith("first.c")


@pytest.mark.parametrize(
    "flags", [(), ("-Clto",), ("-Cdebuginfo=1",), ("-Csplit-debuginfo=packed",)], ids=str
)
def test_rust(flags):
    check_against_llvm(build_rust(*flags))


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_split_dwarf_is_read_and_a_missing_part_is_reported(version):
    whole = build(GCC, version, output="whole")
    program = build(GCC, version, "-gsplit-dwarf")
    check_against_llvm(program, whole)
    next(Path().glob("*second.dwo")).unlink()
    frames, (told,) = all_frames(program)
    assert "second.dwo, which is missing" in told
    assert frames[address_of(program, "other_file")][-1].line


def test_split_dwarf_in_a_package():
    whole, program = (
        build(GCC, "-gdwarf-4", output="whole"),
        build(GCC, "-gdwarf-4", "-gsplit-dwarf"),
    )
    parts = list(Path().glob("*.dwo"))
    run_tool("llvm-dwp", *parts, "-o", "program.dwp")
    for part in parts:
        part.unlink()
    check_against_llvm(program, whole)


@pytest.mark.parametrize("flags", [(), ("--dwarf-5",)], ids=str)
def test_a_file_that_dwz_has_shrunk(flags):
    whole = build(GCC, output="whole")
    for name in ("program", "sibling"):
        shutil.copy(whole, name)
    run_tool("dwz", *flags, "-m", "shared.debug", "program", "sibling")
    check_against_llvm(Path("program"), whole)
    Path("shared.debug").unlink()
    assert "shared.debug, which is missing" in all_frames(Path("program"))[1][0]


def test_mini_debug_info_gives_the_symbols():
    whole = build(GCC, output="whole")
    binutil("objcopy", "--only-keep-debug", whole, "mini")
    binutil("objcopy", "--strip-debug", "mini")
    run_tool("xz", "mini")
    binutil("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=mini.xz", whole, "program")
    names = [
        {at: stack[-1].function for at, stack in all_frames(Path(each))[0].items()}
        for each in ("program", whole)
    ]
    assert names[0] == names[1] and "other_file" in names[0].values()


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["gcc-aarch64", "gcc-thumb", "gcc-x86_64"])
@pytest.mark.parametrize("start", [0, 64])
def test_code_where_discarded_code_was_left_has_its_own_lines(compiler, start, version):
    """llvm-symbolizer is misled there, so the reference is the same program at a high address."""
    found = []
    for base in (0, 0x400000):
        text = f".text {base} : {{ . += {start}; *(.text*) }}"
        Path("link.ld").write_text(f"SECTIONS {{ {text} .bss 0x800000 : {{ *(.bss*) }} }}")
        flags = (*COLLECTED, version, "-Wl,-T,link.ld,-e,_start,--build-id=none")
        frames, _ = all_frames(build(COMPILERS[compiler], *flags))
        found.append({at - base: places(stack) for at, stack in frames.items()})
    assert min(found[0]) == start and found[0] == found[1]


def test_damaged_debug_data_is_reported():
    program = build(GCC)
    content = bytearray(program.read_bytes())
    with program.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".debug_abbrev")
    content[section["sh_offset"] : section["sh_offset"] + 64] = b"\xff" * 64
    program.write_bytes(content)
    frames, (told,) = all_frames(program)
    assert "cannot be read" in told
    assert frames[address_of(program, "_start")][-1].function == "_start"


def test_no_damage_to_split_dwarf_raises():
    program, choices = build(GCC, "-gsplit-dwarf"), random.Random(1)
    part, start = next(Path().glob("*first.dwo")), address_of(program, "with_cold_part")
    whole = part.read_bytes()
    for _ in range(150):
        damaged = bytearray(whole)
        for at in choices.sample(range(len(whole)), 3):
            damaged[at] = choices.randrange(256)
        part.write_bytes(damaged)
        with closing(Image(program)) as image:
            assert Namer(image).frames(start + 9)[-1].function == "with_cold_part"


def inlined_names(program):
    return {frame.function for stack in all_frames(program)[0].values() for frame in stack[:-1]}


@pytest.mark.parametrize("compiler", ["gcc-x86_64", "clang-x86_64"])
def test_inlined_cpp_functions_have_their_scopes_and_lambdas_are_told_apart(compiler):
    names = inlined_names(build(COMPILERS[compiler], "-fno-exceptions", sources=["scopes.cpp"]))
    assert len(names) == 4
    for scope in ("Disk", "Network"):
        assert any(each.startswith(f"(anonymous namespace)::{scope}::handle") for each in names)


def test_two_instances_of_a_rust_generic_are_told_apart():
    for flags, endings in [((), {"<u8>", "<u32>"}), (("-Cstrip=debuginfo",), {" (#1)", " (#2)"})]:
        names = {stack[-1].function for stack in all_frames(build_rust(*flags))[0].values()}
        instances = {each.removeprefix("generic::widen") for each in names if "widen" in each}
        assert {each.replace("::", "") for each in instances} in (endings, {"<u8>", "<u32>"})


def test_a_header_that_is_reached_by_two_paths_holds_one_function():
    stacks = all_frames(build(GCC))[0].values()
    assert len({frame.home for stack in stacks for frame in stack if frame.function == "mix"}) == 1


def test_a_function_that_gcc_splits_does_not_call_itself_and_a_recursive_one_does():
    Path("split.c").write_text("""
        volatile unsigned sink;
        #define EIGHT(code) code code code code code code code code
        void guarded(unsigned x) { if (x != 5) return; EIGHT(EIGHT(sink *= x;)) }
        unsigned tree(unsigned n) { return n < 2 ? sink : tree(n - 1) * tree(n - 2); }
        void _start(void) { guarded(sink); guarded(sink); guarded(sink); sink = tree(sink); }
    """)
    program = build(GCC, sources=[Path("split.c").absolute()])
    assert "guarded.part." in binutil("nm", program)
    stacks = [[each.function for each in stack] for stack in all_frames(program)[0].values()]
    assert max(each.count("guarded") for each in stacks) == 1
    assert max(each.count("tree") for each in stacks) > 1


@pytest.mark.parametrize("flags", [(), ("-g0",)], ids=["lines", "no-lines"])
def test_code_has_the_name_that_a_reader_of_its_source_would_give(flags):
    Path("labels.S").write_text("""
        .globl _start, table
        .type table, %function
        table:
        .type never_runs, %function
        never_runs: ud2
        .type runs, %function
        runs: nop
        .size table, . - table
        descriptors: .quad 0
        descriptors_end:
        _start: nop
        local_data_end:
        local_code: nop
        copy: nop
        copy.loop: nop
        .again: nop
    """)
    Path("alias.c").write_text("""
        void handler(void) { for (;;) __asm__ volatile(""); }
        void a_irq(void) __attribute__((weak, alias("handler")));
        void z_irq(void) __attribute__((weak, alias("handler")));
    """)
    program = build(
        GCC, *flags, sources=[Path(each).absolute() for each in ("labels.S", "alias.c")]
    )
    expected = {"a_irq": "handler", "local_data_end": "local_code", "copy.loop": "copy"}
    expected |= {".again": "copy", "descriptors_end": "_start", "runs": "table"}
    with closing(Image(program)) as image:
        namer = Namer(image)
        named = {each: namer.frames(address_of(program, each))[-1].function for each in expected}
    assert named == expected


def test_a_linux_oops_gets_lines_from_its_symbols_and_offsets(cli):
    program = build(GCC)
    with closing(Image(program)) as image:
        (symbol,) = image.symbols.named("other_file")
        last = Namer(image).frames(symbol.start + 9)[0]
    size = symbol.end - symbol.start
    Path("oops").write_text(
        f"RIP: 0010:other_file+0x9/{size:#x}\n ? other_file+0x9/{size + 0x100:#x}\n"
    )
    printed = cli("symbolize", "-e", program, "oops")
    first, *_, stale = printed.out.splitlines()
    assert first.endswith(f"  {last.function} at {last.file}:{last.line}")
    assert stale == f" ? other_file+0x9/{size + 0x100:#x}" and "another size" in printed.err
