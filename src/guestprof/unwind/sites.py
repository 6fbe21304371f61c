"""Chooses the unwind rules to try at each address, from the tables and from the instructions."""

from dataclasses import dataclass, field

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import TRAP_PC
from guestprof.machine import OUTERMOST, CodeAddress, Expression, Function, Rule, word_at
from guestprof.unwind.calls import Fit
from guestprof.unwind.code import Code
from guestprof.unwind.prologue import LARGEST_FUNCTION, Analysis, PrologueAnalyzer

_MOST_REMEMBERED = 1 << 17


@dataclass
class Site:
    """What is known about one address in the code."""

    at: CodeAddress
    function: Function | None
    # The most trusted first. There is at least one.
    rules: list[Rule]
    # Rules from the instructions, for when a table turns out wrong. None until they are needed.
    fallback: list[Rule] | None
    has_table: bool = False
    # The one rule from the instructions that shows the table to be wrong. None until it is needed.
    contradiction: list[Rule] | None = None
    # The same for the rule that a return from a trap further on gives.
    trap_exit: list[Rule] | None = None
    # For each saved return address that fits: how well, and the address without any signature.
    fits: dict[int, tuple[Fit, int]] = field(default_factory=dict)


class Sites:
    """Works out each Site once, for code of one instruction set."""

    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        self._analyzer = PrologueAnalyzer(isa, code)
        self._sites: dict[CodeAddress, Site] = {}
        self._handlers: dict[Function, bool] = {}

    def at(self, at: CodeAddress) -> Site:
        """Return the site of a PC or of a return address."""
        site = self._sites.get(at)
        if site is None:
            if len(self._sites) > _MOST_REMEMBERED:
                self._sites.clear()
            site = self._sites[at] = self._new_site(at)
        return site

    def at_pc(self, pc: int) -> Site:
        """Return the site of an instruction that is about to run."""
        return self.at(CodeAddress(pc, is_return=False))

    def fallback(self, site: Site) -> list[Rule]:
        """Return the rules from the instructions, if the site's own came from a table."""
        if site.fallback is None:
            site.fallback = self._analyzer.rules(site.at, site.function)
        return site.fallback

    def contradiction(self, site: Site) -> Rule | None:
        """Return the instructions' rule, if they move the stack pointer unknown to the table.

        Inline assembly does. The way in from the entry and the way out to a return must agree.
        """
        if site.contradiction is None:
            site.contradiction = []
            table, at, function = site.rules[0], site.at, site.function
            if site.has_table and function and table.sp[:-1] == (self._isa.sp,):
                behind = self._analyzer.rule_from_entry(at, function)
                if behind and behind.sp[:-1] == table.sp[:-1] and behind.sp != table.sp:
                    onward = self._analyzer.rule_from_exit(at, function)
                    site.contradiction = [behind] if not onward or onward.sp == behind.sp else []
        return next(iter(site.contradiction), None)

    def way_out_by_trap(self, site: Site) -> Rule | None:
        """Return the rule for a site whose instructions lead on to a return from a trap."""
        if not any(rule.interrupted for rule in site.rules + self.fallback(site)):
            return None
        if site.trap_exit is None:
            rule = self._analyzer.rule_from_exit(site.at, site.function)
            site.trap_exit = [rule] if rule and rule.interrupted else []
        return next(iter(site.trap_exit), None)

    def analysis(self, function: Function) -> Analysis:
        return self._analyzer.analysis_of(function)

    def place_of(self, site: Site, register: int) -> Expression | None:
        """Return where a frame has the value that a register had when its function was entered.

        That is a word of the frame, in terms of the first stack pointer, or a general register.
        """
        values = site.function and self._analyzer.values_at(site.at, site.function)
        if not values:
            return None

        def is_copy(value: Expression | None) -> bool:
            # A handler adds to the PC to return past the instruction that trapped.
            return (
                value is not None
                and value[:-1] == (register,)
                and (register == TRAP_PC or not value[1])
            )

        sp = values.offset_from(self._isa.sp, self._isa.sp)
        for slot, held in values.slots.items():
            if is_copy(held) and slot[:-1] == (self._isa.sp,) and (sp is None or slot[1] >= sp):
                return word_at(slot)
        return next(((n, 0) for n in self._isa.preserved if is_copy(values.of(n))), None)

    def trap_rules(self, site: Site) -> list[Rule]:
        """Return the rules through a trap that may hold at a site once their PC has been found."""
        rules = [rule for rule in site.rules + self.fallback(site) if rule.interrupted]
        function = site.function
        if function and not rules and self._code.is_called(function.start) is False:
            # A stub whose way out cannot be followed still shows what it has done so far.
            behind, analysis = (
                self._analyzer.rule_from_entry(site.at, function),
                self.analysis(function),
            )
            is_stub = analysis.ends_trap or (
                analysis.reads_trap_pc and self.place_of(site, TRAP_PC)
            )
            if behind and behind.pc and is_stub:
                saved = (*behind.saved, (self._isa.link or 0, behind.pc))
                rules.append(Rule((TRAP_PC, 0), behind.sp, saved, interrupted=True))
        return rules

    def is_start_up_code(self, return_address: int) -> bool:
        """Return whether a table rightly says that the code there has no caller."""
        at = CodeAddress(return_address, is_return=True)
        is_declared = self._code.table_rule(self._isa, at.lookup) == OUTERMOST
        return is_declared and self.at(at).rules == [OUTERMOST]

    def keeps_interrupted_link(self, function: Function | None) -> bool:
        """Return whether the function's first link register may be the interrupted code's."""
        if self._isa.link is None or function is None:
            return False
        return self.may_be_handler(function) and self._analyzer.is_trap_stub(function)

    def may_be_handler(self, function: Function) -> bool:
        """Return whether the function may hold a return from a trap."""
        if function not in self._handlers:
            size = min(function.end - function.start, LARGEST_FUNCTION)
            body = self._code.read(function.start, size)
            self._handlers[function] = self._isa.may_return_from_trap(body)
        return self._handlers[function]

    def _new_site(self, at: CodeAddress) -> Site:
        function = self._code.function_at(at.lookup)
        table_rule = self._code.table_rule(self._isa, at.lookup)
        if table_rule and table_rule.pc is None and self._returns_to_a_caller(at, function):
            table_rule = None  # Older ORC tables also say "outermost" where they mean "not known".
        if table_rule is None:
            return Site(at, function, self._analyzer.rules(at, function), fallback=[])
        rules = [table_rule]
        if table_rule.pc and function:
            if not (at.is_return or self._isa.has_exact_tables):
                # This may be a prologue or an epilogue, which the table does not describe.
                analyzed = self._analyzer.rules(at, function)[0]
                if analyzed.pc and analyzed != self._isa.frame_record_rule:
                    rules.insert(0, analyzed)
            if not table_rule.interrupted and self.may_be_handler(function):
                # Compilers describe an interrupt handler's frame as if it had been called.
                trap = self._analyzer.rule_from_exit(at, function)
                if trap and trap.interrupted:
                    rules.append(trap)
        return Site(at, function, rules, fallback=None, has_table=True)

    def _returns_to_a_caller(self, at: CodeAddress, function: Function | None) -> bool:
        rule = self._analyzer.rule_from_exit(at, function)
        return rule is not None and rule.pc is not None and not rule.interrupted
