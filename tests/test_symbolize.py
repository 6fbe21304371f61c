"""`guestprof symbolize`, on made-up texts about real programs."""

import os
import re
import select
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.guests import address_of, binutil
from support.product import GUESTPROF, fails, run
from support.programs import AT_ZERO, link, return_address

from guestprof import api
from guestprof.binary.image import Image
from guestprof.locate.given import GivenFile
from guestprof.symbolize.resolver import Resolver
from guestprof.symbolize.text import TextSymbolizer

KERNEL_BIAS, VDSO_BIAS = 0x400002200000, 0x21FF00000000


class Programs:
    """All have their functions at the same addresses, as Motor OS's files may."""

    def __init__(self, folder):
        self.paths = {name: folder / link(name, *AT_ZERO) for name in ("kernel", "rt", "myprog")}
        self.images = {name: Image(path) for name, path in self.paths.items()}
        # The start of `follows`, and the return address of the last call in `fails`.
        self.edge = address_of("myprog", "myprog_follows")
        assert self.edge == return_address("myprog", "myprog_stop")
        self.inlined = return_address("myprog", "myprog_leaf")
        assert self.inlined == return_address("rt", "rt_leaf")

    def annotate(self, data, *names, piece=1 << 16, bias=None):
        self.warnings = []
        files = [GivenFile(self.images[name], bias) for name in names or self.images]
        resolver = Resolver(files, lambda notice: self.warnings.append(str(notice)))
        symbolizer = TextSymbolizer(resolver, show_files=False, format_names=str)
        pieces = [data[at : at + piece] for at in range(0, len(data), piece)]
        return b"".join(map(symbolizer.feed, pieces)) + symbolizer.finish()

    def names(self, text, *names, **options):
        data = text if isinstance(text, bytes) else text.encode()
        output = self.annotate(data, *names, **options).decode(errors="replace")
        return re.findall(r"(\w+_\w+) at /", output)

    @property
    def mdbg(self):
        return (
            "# Thread 7: 'main' LiveInWait(1:2):\naddr2line -e myprog \\\n"
            f"  -- rt.vdso \\\n    {self.edge:#x} \\\n    {self.edge:#x} \\\n  ^^^ \\\n"
            f"  {self.inlined:#x} \\\n  {self.edge:#x}\n\n"
            f"# Thread 8: 'worker' LivePreempted(0:0):\naddr2line -e myprog \\\n  {self.edge:#x}\n"
        )


MDBG = ["rt_follows", "rt_fails", "myprog_inner", "myprog_outer", "myprog_fails", "myprog_follows"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("programs"))
        return Programs(folder)


def test_mdbg_stacks_get_function_file_line_and_inlined_frames(programs):
    Path("stacks.txt").write_text(programs.mdbg)
    result = run("symbolize", *(f"--elf={path}" for path in programs.paths.values()), "stacks.txt")
    source = programs.paths["myprog"].with_suffix(".c")
    assert (
        f"  {programs.inlined:#x} \\  myprog_inner at {source}:4 [myprog]\n"
        f"          inlined in myprog_outer at {source}:6\n"
    ) in result.stdout
    assert re.findall(r"(\w+) at /", result.stdout) == MDBG
    assert not result.stderr


def _prefixed(prefix):
    return lambda text: "".join(
        prefix.format(index * 37) + line for index, line in enumerate(text.splitlines(True))
    )


@pytest.mark.parametrize("piece", [1, 1 << 16])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\r"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace(" \\\n", "\r \\\n"),
        lambda text: text.replace(" \\\n", "\n"),
        lambda text: text.replace(" \\\n", " "),
        lambda text: text.replace("\\\n", "\\\ncpu 1: mapped 0x7000000\n"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: re.sub(r"(?m)^ +", "", text),
        lambda text: re.sub(r"(0x\w+|myprog)", "\x1b[1;31m\\1\x1b[0m", text),
        lambda text: text.rstrip(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        _prefixed("[{:5}.000120] "),
        _prefixed("{:08} "),
        _prefixed("2031-01-02T10:00:{:02}Z INFO vm: "),
        _prefixed("> "),
    ],
)
def test_the_way_that_a_trace_was_captured_changes_nothing(programs, change, piece):
    assert programs.names(change(programs.mdbg), piece=piece) == MDBG


def test_a_user_backtrace_has_return_addresses_only(programs):
    edge = f"{programs.edge:#x}"
    text = f"backtrace: /sys/bin/myprog \\\n  {edge} \\\n  -- rt.vdso \\\n    {edge}\n\n"
    assert programs.names(text) == ["myprog_fails", "rt_fails"]
    assert programs.names(text + f"RIP={edge}\n", "myprog") == ["myprog_fails", "myprog_follows"]


@pytest.mark.parametrize("bias", [None, KERNEL_BIAS])
def test_a_kernel_backtrace_is_rebased_and_a_fault_is_not(programs, bias):
    text = (
        f"backtrace (panic): run\n\naddr2line -e kernel \\\n\t{programs.edge:#x} \\\n\n"
        f"#PF in kernel: RIP: {KERNEL_BIAS + programs.edge:#x}\n"
    )
    assert programs.names(text, "kernel", bias=bias) == ["kernel_fails", "kernel_follows"]


def test_a_killed_threads_addresses_are_absolute_and_never_the_kernels(programs):
    frames = f"\t{VDSO_BIAS + programs.edge:#x} \\\n\t{programs.edge:#x} \\\n"
    killed = "KILLED: {}: backtrace:\n" + frames
    fault = f"#PF: thread 5 killed: pf_addr: 0x0\n\trip: {programs.edge:#x} stack: 0x7000000\n"
    assert programs.names(killed.format("5:2")) == ["rt_follows", "myprog_fails"]
    assert programs.names(killed.format("/bin/myprog:2")) == ["rt_follows", "myprog_fails"]
    assert programs.names(killed.format("/bin/other:2")) == ["rt_follows"]
    assert programs.names(fault) == ["myprog_follows"]
    assert programs.names(fault, "kernel") == []


def test_another_programs_trace_is_left_alone_and_its_file_is_asked_for(programs):
    assert programs.names(programs.mdbg, "kernel") == []
    assert [each.split()[-1] for each in programs.warnings] == ["rt.", "myprog."]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("RIP={edge:016x} RFL=00000246", ["follows"]),
        ("RIP: 0010:[<{edge:016x}>]", ["follows"]),
        ("pc : {edge:#x} lr : {edge:#x}", ["follows", "fails"]),
        ("sepc={inlined:#x}", ["outer"]),
        (" [<{edge:016x}>] ?", ["fails"]),
        ("#0 {edge:#x}\n#1 {edge:#x}", ["follows", "fails"]),
        ("Backtrace:\n {edge:08x}\n {inlined:08X}", ["fails", "inner", "outer"]),
        ("handler is {edge:#x}.", ["follows"]),
        ("called from {inlined:#x}", ["inner", "outer"]),
        ("size={edge:#x} f+{edge:#x}/{edge:#x} 1.{edge:08x} x{edge:08x} {edge:x}", []),
    ],
)
def test_one_is_subtracted_from_return_addresses_only(programs, text, names):
    text = text.format(edge=programs.edge, inlined=programs.inlined)
    assert programs.names(text, "myprog") == [f"myprog_{name}" for name in names]


def test_files_that_overlap_are_all_shown_unless_the_text_says_which(programs):
    output = programs.annotate(f"pc={programs.edge:#x}".encode(), "myprog", "kernel")
    assert b"  myprog_follows" in output and b"or kernel_follows" in output


def test_a_file_from_another_build_is_doubted(programs):
    link("myprog", *AT_ZERO, before='void added(void) { __asm__("nop; nop"); }\n')
    result = run("symbolize", "-e", "myprog", input=programs.mdbg)
    assert "[doubtful" in result.stdout and "another build" in result.stderr


@given(st.binary().map(lambda data: b"log: " + data), st.integers(1, 9))
def test_text_without_addresses_comes_out_byte_for_byte(programs, data, piece):
    assert programs.annotate(data, "myprog", piece=piece, bias=1 << 62) == data


def test_a_pipe_is_answered_while_it_is_open(programs):
    command = [*GUESTPROF, "symbolize", "-e", f"{programs.paths['myprog']}@0x2000200000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            address = f"RIP={0x2000200000 + programs.edge:#x}\r\n"
            for sent, wanted in (("login: ", b"login: "), (address, b"myprog.c:10\r\n")):
                os.write(process.stdin.fileno(), sent.encode())
                got = b""
                while not got.endswith(wanted):
                    assert select.select([process.stdout], [], [], 60)[0]
                    more = os.read(process.stdout.fileno(), 4096)
                    assert more
                    got += more
            process.stdout.close()
            os.write(process.stdin.fileno(), b"nobody reads this\n")
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()


def test_a_name_cannot_drive_the_terminal(programs):
    rename = "--redefine-sym=myprog_follows=a\x1b[2Jb"
    binutil("objcopy", "--strip-debug", rename, programs.paths["myprog"], "odd")
    output = run("symbolize", "-e", "odd", input=f"pc={programs.edge + 2:#x}").stdout
    assert output.endswith("  a\\x1b[2Jb+0x2")


def test_mistakes_are_explained(programs):
    kernel = programs.paths["kernel"]
    assert "--elf" in fails("symbolize", status=2)
    assert "No such file" in fails("symbolize", "-e", kernel, "missing")
    assert "an ELF file" in fails("symbolize", "-e", kernel, kernel)
    assert "@BIAS" in run("symbolize", "-e", kernel, input="RIP=ffffffff81000000\n").stderr


def test_python_gets_the_text_that_the_verb_prints(programs):
    Path("stacks.txt").write_text(programs.mdbg)
    paths = list(programs.paths.values())
    printed = run("symbolize", *(f"--elf={path}" for path in paths), "stacks.txt").stdout
    assert re.findall(r"(\w+) at /", printed) == MDBG
    assert api.symbolize(programs.mdbg, elf=paths) == printed
    not_utf8 = b"\xff\n"
    named = api.symbolize(not_utf8 + programs.mdbg.encode(), elf=paths)
    assert named == not_utf8 + printed.encode()


def test_python_takes_a_bias_and_gets_the_verbs_warning_without_it(programs):
    path, text = programs.paths["myprog"], f"pc={KERNEL_BIAS + programs.edge:#x}"
    assert "myprog_follows at" in api.symbolize(text, elf=(path, KERNEL_BIAS))
    with pytest.warns(api.GuestprofWarning) as heard:
        assert api.symbolize(text, elf=path) == text
    [warning] = heard
    assert (warning.message.notice.code, warning.filename) == ("no-address-named", __file__)
    Path("text").write_text(text)
    assert str(warning.message) in " ".join(run("symbolize", "-e", path, "text").stderr.split())


def test_python_mistakes_are_explained(programs):
    path = programs.paths["myprog"]
    with pytest.raises(TypeError, match="text must be str or bytes"):
        api.symbolize(Path("panic.txt"), elf=path)
    with pytest.raises(ValueError, match="elf or symbols"):
        api.symbolize("0x10")
    with pytest.raises(api.GuestprofError, match="Cannot read absent"):
        api.symbolize("", elf="absent")
    with pytest.raises(api.GuestprofError, match="it is an ELF file"):
        api.symbolize(path.read_bytes(), elf=path)
