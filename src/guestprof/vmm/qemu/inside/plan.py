"""The plan that tells the library what to read and copy, in the form that `library/plan.h` has."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from guestprof.arch.paging import TableFormat
from guestprof.errors import UnavailableError
from guestprof.guest.memory import Region
from guestprof.host.loaded_files import symbol_addresses
from guestprof.recipes.steps import Op
from guestprof.recipes.threads import ThreadRecipes
from guestprof.vmm.qemu.inside.modes import Modes
from guestprof.vmm.qemu.inside.trees import ALL_BITS, Choice, Mode, Space, Tree

# The functions of QEMU's that the library calls, in the order of `struct functions`.
_FUNCTIONS = (
    *("async_run_on_cpu", "qemu_get_cpu", "cpu_list_lock", "cpu_list_unlock"),
    *("qemu_ram_block_from_host", "runstate_is_running", "cpu_exit", "tcg_tb_lookup"),
)
MOST_VCPUS, _MOST_REGIONS = 1024, 256
_LEAF = 1 << 32

Row = tuple[int, ...]


class Field(NamedTuple):
    """Where one value lies, from a vCPU's base address. One of size 0 is always zero."""

    offset: int
    size: int


class Vcpu(NamedTuple):
    number: int
    thread: int
    # The base address of its fields under TCG, and its descriptor under KVM.
    source: int


class Settings(NamedTuple):
    """How to sample. `struct settings` explains each."""

    period_ns: int
    is_kvm: bool
    visits: bool
    block_pc_size: int
    depth: int
    host_depth: int
    instruction_period: int = 0
    lacks_fields: bool = False


def function_addresses(pid: int, *, has_tcg: bool) -> list[int]:
    """Return where a QEMU has the functions that the library calls. Raises if one is missing."""
    found = symbol_addresses(pid, _FUNCTIONS)
    for name in _FUNCTIONS:
        if name not in found and (has_tcg or not name.startswith("tcg_")):
            raise UnavailableError(
                f"This QEMU has no symbol for its function {name}.",
                "Use one that is not stripped, or that was configured with --enable-modules.",
            )
    return [found.get(name, 0) for name in _FUNCTIONS]


def _table(rows: Sequence[Iterable[int]]) -> bytes:
    return array("Q", [len(rows), *chain.from_iterable(rows)]).tobytes()


class PlanWriter:
    """Writes the plans for one kind of CPU. `functions` is from `function_addresses`."""

    def __init__(self, modes: Modes, functions: Sequence[int]) -> None:
        self._modes, self._functions = modes, functions
        self._trees = _FlatTrees()
        self._root = self._trees.add(modes.tree)

    @cached_property
    def _tree_tables(self) -> bytes:
        trees = self._trees
        return b"".join(
            map(_table, (trees.choices, trees.modes, trees.spaces, trees.levels, trees.kinds))
        )

    def plan(
        self,
        settings: Settings,
        fields: Sequence[Field],
        vcpus: Sequence[Vcpu],
        regions: Sequence[Region],
        links: Sequence[int] = (),
        user_links: Sequence[int] = (),
        variables: Sequence[int] = (),
        threads: ThreadRecipes | None = None,
    ) -> bytes:
        """Return a plan. The last four arguments are those of the capture policy."""
        modes = self._modes
        indexes = modes.halted, modes.pc, modes.sp, self._root, modes.halted_value
        # The library searches them in order, and nearly everything lies in the largest.
        largest = sorted(regions, key=lambda each: each.start - each.end)[:_MOST_REGIONS]
        return b"".join(
            [
                array("Q", [*self._functions, *settings, *indexes]).tobytes(),
                _table(fields),
                self._tree_tables,
                _table([(start, end, start + shift) for start, end, shift in largest]),
                _table(vcpus),
                *(_table([(each,) for each in words]) for words in (links, user_links, variables)),
                *map(_table, self._thread_steps(threads)),
            ]
        )

    def _thread_steps(self, threads: ThreadRecipes | None) -> list[list[Row]]:
        """Return the recipes for the current thread, its id, its name and that name's length."""
        if not threads:
            return [[], [], [], []]

        def resolved(op: Op, operand: int) -> Row:
            if op is Op.ADDRESS:
                return Op.CONSTANT, operand + threads.bias & ALL_BITS
            if op is Op.REGISTER:
                return op, self._modes.registers.get(operand, ALL_BITS)
            return op, operand

        recipes = threads.current_checked, threads.id, threads.name.recipe, threads.name.length
        return [[resolved(*step) for step in recipe] for recipe in recipes]


class _FlatTrees:
    """Trees as rows that refer to each other by their indexes."""

    def __init__(self) -> None:
        self.choices: list[Row] = []
        self.modes: list[Row] = []
        self.spaces: list[Row] = []
        self.levels: list[Row] = []
        self.kinds: list[Row] = []
        # Nodes go by identity, since hashing one would go through all that lies below it.
        self._nodes: dict[int, int] = {}
        self._first_levels: dict[TableFormat, int] = {}

    def add(self, tree: Tree) -> int:
        """Add a tree that stays alive, and return the word that stands for its root."""
        if tree is None:
            return ALL_BITS
        if id(tree) not in self._nodes:
            match tree:
                case Choice(value, mask, equals, yes, no):
                    rows, row = self.choices, (value, mask, equals, self.add(yes), self.add(no))
                    self._nodes[id(tree)] = _append(rows, row)
                case Mode(word_size, is_user, spaces, pc_base, other_sp, other_spaces):
                    roots = self.add(spaces), self.add(other_spaces or spaces)
                    mode = word_size, is_user, pc_base, other_sp, *roots
                    self._nodes[id(tree)] = _LEAF + _append(self.modes, mode)
                case Space(tables, root, root_mask, root_shift):
                    space = root, root_mask, root_shift, *self._add_format(tables)
                    self._nodes[id(tree)] = _LEAF + _append(self.spaces, space)
        return self._nodes[id(tree)]

    def _add_format(self, tables: TableFormat | None) -> Row:
        """Return the size of an entry, the index of the first level, and the number of levels."""
        if tables is None:
            return 0, 0, 0
        if tables not in self._first_levels:
            self._first_levels[tables] = len(self.levels)
            for shift, entries, kinds in tables.levels:
                self.levels.append((shift, entries, len(self.kinds), len(kinds)))
                self.kinds += (
                    (each.mask, each.value, each.address_mask, each.address_shift, each.page_size)
                    for each in kinds
                )
        return tables.entry_size, self._first_levels[tables], len(tables.levels)


def _append(rows: list[Row], row: Row) -> int:
    rows.append(row)
    return len(rows) - 1
