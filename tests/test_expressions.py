"""C expressions over a guest's debug information, as `stats get symbol:` reads them."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.guests import GCC, build
from support.ports import port_guest, port_kernel
from support.product import fails, run
from support.qemu import Guest

from guestprof.arch import cpu_named
from guestprof.binary.image import Image
from guestprof.binary.variables import Variables
from guestprof.counters.spec import Spec, parse_spec
from guestprof.errors import GuestprofError
from guestprof.guest_os.expressions.compiler import compile_expression
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.variables import GuestVariables
from guestprof.locate.given import GivenFile
from guestprof.recipes.steps import Surroundings, follow

QUIET = ("-w",)


def started(name):
    if name == "clang":
        return Guest("-kernel", build("expressions.c", flags=QUIET))
    if name.startswith("gcc"):
        flags = (*QUIET, *name.split()[1:])
        return Guest("-kernel", build("expressions.c", flags=flags, compiler=GCC))
    return port_guest(name, port_kernel(name, "expressions.c", flags=QUIET))


def read(guest, *expressions):
    specs = [f"symbol:{each}" for each in expressions]
    return json.loads(run("stats", "get", *specs, "--json", "--qmp", guest.qmp).stdout)["counters"]


SLOW = ("clang", "gcc -gdwarf-2", "gcc -gsplit-dwarf", "aarch64", "riscv64", "riscv32", "i386")


@pytest.mark.parametrize(
    "name", ["gcc", "cortex-m", *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
def test_each_expression_has_the_value_that_the_compiler_gives_it(name):
    with started(name) as guest:
        wanted = dict(re.findall(r"(?m)^\? (.*) (\w{16})$", guest.console))
        rows = read(guest, *wanted)
        names = read(guest, "chosen", "untyped", "first_lock", "inner_lock", "middle", "numbers")
        names += read(guest, "function", "nothing", "chosen->mood", "items.mood:1", "&chosen->left")
        null = fails("stats", "get", "symbol:nothing->small", "--qmp", guest.qmp)
    assert len(wanted) > 40
    assert {
        text: f"{row['value'] % 2**64:016x}" for text, row in zip(wanted, rows, strict=True)
    } == (wanted)
    assert [each["symbol"] for each in names] == [
        *("items[2]", "items[3]", "items[3].lock", "items[3].inner", "items[1].links[1]"),
        *("items[2].grid[0][1]", "kernel_main", None, "BUSY", "BROKEN", "items[2].left"),
    ]
    assert "follows a null pointer" in null


def test_registers_and_names_in_text_and_values_that_cannot_be_read():
    with started("gcc") as guest:
        get = "stats", "get", "--qmp", guest.qmp
        assert run(*get, "symbol:chosen->mood").stdout == "5 (BUSY)\n"
        assert re.search(r"items.mood:3 +-2 +BROKEN", run(*get, "symbol:items.mood").stdout)
        pc, base, cpu = read(guest, "(void *)$pc", "$gs_base", "items[cpu + 1].medium")
        assert pc["symbol"].startswith("kernel_main+") and base["value"] == 0
        assert (cpu["scope"], cpu["value"]) == ("0", 60001)
        assert [each["value"] for each in read(guest, "chosen->grid[1]")] == [0, 0, 72]
        assert "not mapped" in fails(*get, "symbol:wild->small")
        assert "divides by zero" in fails(*get, "symbol:two / zero")
        assert "element -7 of an array of 4" in fails(*get, "symbol:items[minus].small")


def scope_of(image):
    return Scope(GuestVariables(SimpleNamespace(cpu=cpu_named("x86_64")), [GivenFile(image)]))


@pytest.fixture(scope="module")
def scope():
    with closing(Image(build("expressions.c", flags=QUIET, compiler=GCC))) as image:
        yield scope_of(image)


def test_a_files_types_are_read_once_for_all_who_ask(scope):
    first, second = Variables(scope.image), Variables(scope.image)
    symbol = next(each for each in first if each.name == "items")
    assert first.type_of(symbol) is second.type_of(symbol) is not None


MISTAKES = {
    "chosen->smal": "has no member smal. Nearest: small",
    "chosn->small": "Nearest: chosen",
    "two->small": "two is int, and has no member small",
    "items[4].small": "from 0 to 3",
    "(struct missing *)untyped": "There is no type struct missing",
    "*two": "and not a pointer",
    "items[0] + 1": "Name a member",
    "&(two + 1)": "has no address",
    "&chosen->low": "has no address",
    "two = 3": "no assignments",
    "kernel_main()": "cannot be called",
    "__import__('os')": "cannot be called",
    "$tp": "no register tp",
    "(two": "There should be `)` after `(two`",
    "two two": "There should be an operator",
    "": "a name or a number at the start",
    "09": "not a whole number",
    "0x" + "f" * 17: "more than 64 bits",
    "(" * 500 + "1" + ")" * 500: "nested more than",
    "-" * 1500 + "1": "nested more than",
    "1+" * 1500: "longer than",
    "offsetof(item_t, links[0].next->next)": "not at a fixed offset",
}


def test_a_mistake_is_named(scope):
    for source, told in MISTAKES.items():
        with pytest.raises(GuestprofError, match=re.escape(told)):
            compile_expression(source, scope)


def test_a_recipe_is_plain_data(scope):
    operand = compile_expression("chosen->links[1].next", scope).operand
    recipe = json.loads(json.dumps(scope.operators.value(operand).recipe))
    assert len(recipe) == 5 and all(len(step) == 2 for step in recipe)


def test_the_colon_of_a_conditional_starts_no_scope():
    assert parse_spec("symbol:a ? b : c") == Spec("symbol", "a ? b : c")
    assert parse_spec("symbol:(a ? m::b : c):1") == Spec("symbol", "(a ? m::b : c)", "1")
    assert parse_spec("symbol:hit?:1") == Spec("symbol", "hit?", "1")


CPP = """
namespace kernel { namespace tasks {
enum class State : char { Idle, Waiting = 7 };
template <class T> struct Owner { T *pointer; };
struct Counted { long references = 3; };
struct Named { int number = 11; };
struct Task : Counted, Named { State state = State::Waiting; static Task first; } Task::first;
Owner<Task> current{&Task::first};
}}
int main() { return kernel::tasks::current.pointer->number; }
"""
RUST = """
use std::sync::atomic::AtomicU32;
pub mod tasks {
    pub enum State { Idle, Waiting = 7 }
    pub struct Task { pub state: State, pub pair: (u8, super::AtomicU32) }
    pub static FIRST: Task = Task { state: State::Waiting, pair: (3, super::AtomicU32::new(11)) };
    pub static CURRENT: Option<&Task> = Some(&FIRST);
}
fn main() { std::hint::black_box(&tasks::CURRENT); }
"""
PATHS = {
    "kernel.cpp": (
        CPP,
        ("g++", "-g", "-no-pie", "-w"),
        {
            "kernel::tasks::current->number": 11,
            "kernel::tasks::current->state == kernel::tasks::State::Waiting": 1,
            "((tasks::Task *)&kernel::tasks::Task::first)->references": 3,
            "(('kernel::tasks::Owner<kernel::tasks::Task>' *)&kernel::tasks::current)->state": 7,
        },
    ),
    "kernel.rs": (
        RUST,
        ("rustc", "-g", "-Awarnings", "-Crelocation-model=static"),
        {
            "kernel::tasks::FIRST.pair.1 + 0": 11,
            "kernel::tasks::CURRENT.Some.0->state == tasks::State::Waiting": 1,
            "((kernel::tasks::Task *)&kernel::tasks::FIRST)->pair.0": 3,
        },
    ),
}


@pytest.mark.parametrize("name", ["kernel.cpp", pytest.param("kernel.rs", marks=pytest.mark.slow)])
def test_paths_of_cpp_and_rust(name):
    source, command, wanted = PATHS[name]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    Path(name).write_text(source)
    subprocess.run([*command, name, "-o", "kernel"], check=True, timeout=120)
    with closing(Image(Path("kernel"))) as image:
        scope = scope_of(image)
        sections = filter(None, map(image.section, (".rodata", ".data.rel.ro", ".data")))
        memory = {start + n: byte for start, data in sections for n, byte in enumerate(data)}
        around = Surroundings(lambda at, size: bytes(memory[at + n] for n in range(size)))
        compiled = {each: compile_expression(each, scope).operand for each in wanted}
        values = {k: follow(scope.operators.value(v).recipe, around) for k, v in compiled.items()}
    assert values == wanted
