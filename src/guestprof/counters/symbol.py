"""The provider `symbol`: integer variables in the guest's memory."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from guestprof.binary.types.model import Kind
from guestprof.binary.variable_types import NeedsExpressionError
from guestprof.binary.variables import DataSymbol
from guestprof.counters.model import Counter
from guestprof.counters.spec import Spec, has_operators, is_pattern, matching
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.metrics import Metric, Parts
from guestprof.guest_os.expressions.integers import ExpressionIntegers
from guestprof.guest_os.expressions.scope import Scope, scope_for
from guestprof.guest_os.variables import GuestVariables, Integers, source_name
from guestprof.nearest import unknown

_logger = logging.getLogger(__name__)

# The scope that adds up all elements of an array.
SUM = "sum"

# The limits of one spec. Finding each variable's type takes a search of the debug information.
_MOST_VARIABLES, _MOST_ELEMENTS = 256, 4096
# A name with members and decimal indexes, which may pass through whole arrays as C cannot.
_PLAIN_PATH = re.compile(r"(?:[A-Za-z_](?:[\w:.]|\[[0-9]+\])*)(?:@[\w.+-]+)?")
_SUBSCRIPT = re.compile(r"(.+)\[([0-9]+)\]")


def variable_metrics(spec: Spec, symbols: Iterable[DataSymbol]) -> list[Metric]:
    """Return a metric for each variable that a spec names, whether it is an integer or not."""
    by_name = dict(sorted((source_name(each), each.size) for each in symbols))
    if not (names := matching(spec.metric, list(by_name))):
        raise unknown(f"There is no variable {spec.metric}.", spec.metric, by_name)
    return [Metric(name, f"{by_name[name]:,} bytes", None) for name in names if by_name[name]]


class SymbolProvider:
    """A `Provider` of a guest's integer variables, and of C expressions over them.

    A counter's scope is an index in an array, a vCPU's number, or SUM.
    """

    def __init__(self, guest: GuestVariables) -> None:
        self.guest = guest
        self._integers: dict[str, Integers | ExpressionIntegers] = {}

    def metrics(self, spec: Spec) -> list[Metric]:
        return variable_metrics(spec, (each.symbol for each in self.guest.all))

    def select(self, spec: Spec) -> list[Counter]:
        if self._is_one(spec.metric):
            # The only index that is left is a scope. Any other is part of the name, as in C.
            found = None if spec.scope else _SUBSCRIPT.fullmatch(spec.metric)
            if found and not has_operators(found[1]) and self._is_scoped_by_index(found[1]):
                spec = spec._replace(metric=found[1], scope=found[2])
            return self._counters(spec)
        names = [metric.name for metric in self.metrics(spec)]
        if len(names) > _MOST_VARIABLES:
            raise GuestprofError(
                f"That would be {len(names):,} variables, and at most {_MOST_VARIABLES} are read.",
                "Name some, as in symbol:hits or 'symbol:net_*'.",
            )
        counters = []
        for name in names:
            namesakes = self.guest.named(name)
            for each in [one.full_name for one in namesakes] if namesakes[1:] else [name]:
                try:
                    counters += self._counters(spec._replace(metric=each))
                except GuestprofError as error:
                    # A pattern stands for only the integers among the variables that it matches.
                    _logger.debug("%s leaves out %s: %s", spec, each, error.cause)
        if not counters:
            raise GuestprofError(
                f"No variable that matches {spec.metric or '*'} can be read as a counter.",
                "Name one of them to learn why.",
            )
        return counters

    def _is_one(self, metric: str) -> bool:
        """Return whether a metric is one variable or expression, and not a pattern of names."""
        if self.guest.named(metric) or not is_pattern(metric):
            return bool(metric)
        # A demangled name may have signs in it too.
        return has_operators(metric) and not matching(metric, [v.name for v in self.guest.all])

    def _is_scoped_by_index(self, name: str) -> bool:
        """Return whether one index after a name would pick one of its integers."""
        integers = self._integers_of(name)
        is_pointer = integers.shape.type is not None and integers.shape.type.kind is Kind.POINTER
        if is_pointer and not integers.shape.arrays:
            return isinstance(integers, Integers) and integers.is_per_cpu
        return isinstance(integers, Integers) and integers.dimensions <= 1

    @cached_property
    def _files(self) -> list[Scope]:
        return list(map(Scope, self.guest.of_each_file()))

    def _integers_of(self, name: str) -> Integers | ExpressionIntegers:
        if name not in self._integers:
            self._integers[name] = self._new_integers(name)
        return self._integers[name]

    def _new_integers(self, name: str) -> Integers | ExpressionIntegers:
        """Return a variable's integers, or an expression's if its name and steps lead to none."""
        if self.guest.starts_with_variable(name):
            try:
                return self.guest.integers(name)
            except NeedsExpressionError:
                if _PLAIN_PATH.fullmatch(name):
                    with suppress(GuestprofError):
                        return self._expression(name)
                    raise
        elif _PLAIN_PATH.fullmatch(name):
            return self.guest.integers(name)
        return self._expression(name)

    def _expression(self, source: str) -> ExpressionIntegers:
        scope = scope_for(self._files, [source])
        return ExpressionIntegers(self.guest, scope, source)

    def symbol_for(self, counter: Counter, number: int) -> str | None:
        """Return the enumerator that a counter's value stands for, or the name of its target."""
        integers = self._integers[counter.metric.name]
        kind = integers.shape.type
        if not kind or kind.kind is Kind.INTEGER or counter.scope == SUM:
            return None
        scope = next(each for each in self._files if each.program is integers.program)
        with suppress(GuestprofError):
            return scope.meaning(number, kind, scope.program.find(patience=0))
        return None

    def _counters(self, spec: Spec) -> list[Counter]:
        """Return the counters of the one variable that a spec names."""
        name = spec.metric
        integers = self._integers_of(name)
        metric = Metric(name, kind=None, modulus=1 << 8 * integers.shape.width)
        return [Counter("symbol", metric, scope, spec.kind) for scope in _scopes(spec, integers)]

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        by_name: dict[str, list[Counter]] = {}
        for counter in counters:
            by_name.setdefault(counter.metric.name, []).append(counter)
        found: dict[Counter, Parts | GuestprofError] = {}
        with self.guest.machine.reading():
            for name, wanted in by_name.items():
                try:
                    found |= _read(self._integers[name], wanted)
                except GuestGoneError:
                    raise
                except GuestprofError as error:
                    found |= dict.fromkeys(wanted, error)
        return found


def _scopes(spec: Spec, integers: Integers | ExpressionIntegers) -> list[str]:
    """Return the scopes that a spec selects of a variable. Raises if it has no such element."""
    name, scope, count = spec.metric, spec.scope, integers.count
    if not integers.is_array:
        if scope not in ("", "*", "0", SUM):
            raise GuestprofError(f"{name} is not an array.", "Leave the scope out.")
        return [""]
    if integers.shape.is_array_in_array and scope != SUM:
        raise GuestprofError(
            f"{name} is an array within an array, so one number cannot say which element is meant.",
            f"Index the outer one as in C, such as tasks[2].name, or give the scope `{SUM}`.",
        )
    advice = f"Give an index from 0 to {count - 1}, or `{SUM}`."
    if scope in ("", "*"):
        if count > _MOST_ELEMENTS:
            raise GuestprofError(f"{name} has {count:,} elements, too many to show.", advice)
        return [str(index) for index in range(count)]
    if scope == SUM:
        return [SUM]
    if re.fullmatch("[0-9]{1,20}", scope) and int(scope) < count:
        return [str(int(scope))]
    raise GuestprofError(f"{name} has no element {scope}.", advice)


def _read(integers: Integers | ExpressionIntegers, wanted: list[Counter]) -> dict[Counter, Parts]:
    """Read counters of one variable. The whole array is read unless one element is wanted."""
    if len(wanted) == 1 and (scope := wanted[0].scope) != SUM:
        return {wanted[0]: {scope: integers.read(int(scope or 0))[0]}}
    every = {str(index): number for index, number in enumerate(integers.read())}
    return {
        each: every if each.scope == SUM else {each.scope: every[each.scope or "0"]}
        for each in wanted
    }
