"""Small programs that are built to be named, and never run."""

import re
import subprocess
import sys
from pathlib import Path

from support.guests import GCC, binutil

ZIG = (sys.executable, "-m", "ziglang", "cc")

# `@` is the program's name. The last instruction of `fails` is a call, and `follows` is next.
SOURCE = """\
volatile int sink;
__attribute__((noinline, noreturn)) void @_stop(void) { for (;;) sink++; }
__attribute__((noinline)) void @_leaf(void) { sink = 1; }
static inline __attribute__((always_inline)) void @_inner(void) { @_leaf(); }
__attribute__((noinline)) void @_outer(void) {
    @_inner();
    sink = 2;
}
__attribute__((noinline)) void @_fails(void) { @_stop(); }
__attribute__((noinline)) void @_follows(void) { sink = 3; }
"""
AT_ZERO = ("-pie", "-fpie", "-Wl,--no-dynamic-linker")
PACKED = ("-O1", "-fno-toplevel-reorder", "-fno-align-functions")


def link(name, *flags, compiler=(*GCC, *PACKED), before=""):
    Path(f"{name}.c").write_text(before + SOURCE.replace("@", name))
    command = [*compiler, "-g", "-nostdlib", f"-Wl,-e,{name}_outer", *flags, f"{name}.c"]
    subprocess.run([*command, "-o", name], check=True, timeout=120)
    return Path(name)


def return_address(program, callee):
    """Of the first call to it, in an x86 program."""
    call = re.search(rf"^ *(\w+):.*call.*<{callee}>", binutil("objdump", "-d", program), re.M)
    return int(call[1], 16) + 5
