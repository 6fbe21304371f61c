"""Opens providers, and reads the counters that specs select from them.

with Sources(target, files, shell) as sources:
    counters = Counters(sources, [parse_spec("vm:disk.writes")])
    before = counters.read()
    ...
    for delta in changes([before, counters.read(is_closing=True)]):
        print(delta.name, delta.amount, delta.unit)
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

from guestprof.counters.linux import LinuxProvider
from guestprof.counters.model import Counter, Provider, Reading, Value
from guestprof.counters.motor import MotorProvider
from guestprof.counters.spec import PROVIDERS, Spec
from guestprof.errors import GuestprofError
from guestprof.guest_os.detect import detect_system
from guestprof.guest_os.linux.procfs import LocalProc
from guestprof.guest_os.motor.programs import MotorOs
from guestprof.shell.shell import Shell

# The providers vm and symbol are slow to import, so each is imported when it is opened.
if TYPE_CHECKING:
    from guestprof.counters.symbol import SymbolProvider
    from guestprof.files import GivenPath
    from guestprof.guest.protocol import GuestView
    from guestprof.guest.target import Target
    from guestprof.guest_os.variables import GuestVariables

_logger = logging.getLogger(__name__)


class Sources:
    """The providers of counters for one guest, each of which is opened when it is first wanted.

    vm and symbol connect to `target`, and hold its socket until the `with` block ends. A caller
    that is connected already gives its `guest` instead. That and `shell` stay the caller's to
    close.
    """

    def __init__(
        self,
        target: "Target | None" = None,
        files: "Sequence[GivenPath]" = (),
        shell: Shell | None = None,
        guest: "GuestView | None" = None,
    ) -> None:
        self._target, self._files, self.shell, self._given_guest = target, files, shell, guest
        self.has_target = bool(guest or (target and any(target)))
        self._providers: dict[str, Provider] = {}
        self._variables: GuestVariables | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def provider(self, name: str) -> Provider:
        """Return one of PROVIDERS. Raises if it cannot be opened with what was given."""
        openers: dict[str, Callable[[], Provider]] = {
            "guest": self._open_guest_provider,
            "host": lambda: LinuxProvider(LocalProc()),
            "vm": self._open_vm_provider,
            "symbol": self._open_symbol_provider,
        }
        if name not in self._providers:
            try:
                self._providers[name] = openers[name]()
            except GuestprofError as error:
                _logger.debug("The provider %s cannot be used: %s", name, error.cause)
                raise
            _logger.debug("The provider %s is open.", name)
        return self._providers[name]

    @cached_property
    def guest(self) -> "GuestView":
        """The guest as its virtual machine monitor shows it. The first use connects to it."""
        from guestprof.vmm.opening import open_guest

        if self._given_guest:
            return self._given_guest
        if not (self._target and self.has_target):
            raise GuestprofError(
                "The providers vm and symbol read a QEMU, and none was given.",
                "Say which with --qmp, --gdb or --pid.",
            )
        return self._resources.enter_context(closing(open_guest(self._target)))

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Make a variable that no vCPU can see fail at once in the block, and not be waited for."""
        if not self._variables:
            yield
            return
        patience, self._variables.patience = self._variables.patience, 0
        try:
            yield
        finally:
            self._variables.patience = patience

    def _open_guest_provider(self) -> Provider:
        if not self.shell:
            raise GuestprofError(
                "The provider guest needs a shell in the guest.",
                "Give --guest ssh://[USER@]HOST[:PORT] or --guest serial:SOCKET.",
            )
        system = detect_system(self.shell)
        return MotorProvider(system) if isinstance(system, MotorOs) else LinuxProvider(system)

    def _open_vm_provider(self) -> Provider:
        from guestprof.counters.vm import VmProvider

        return VmProvider(self.guest)

    def _open_symbol_provider(self) -> Provider:
        from guestprof.counters.symbol import SymbolProvider
        from guestprof.guest_os.variables import GuestVariables
        from guestprof.locate.given import close_given, open_given, with_kernel

        given = open_given(self._files)
        self._resources.callback(lambda: close_given(given))
        given = with_kernel(given, self.guest.info.kernel)
        names = ", ".join(str(each.image.path) for each in given)
        _logger.debug("Variables are looked up in %s.", names or "no file")
        self._variables = GuestVariables(self.guest, given)
        return SymbolProvider(self._variables)


class Counters:
    """The counters that some specs select, each once and in the specs' order.

    Making one raises if a spec selects nothing, and the error suggests the nearest names.
    """

    def __init__(self, sources: Sources, specs: Sequence[Spec]) -> None:
        self.sources = sources
        by_name: dict[str, Counter] = {}
        for spec in specs:
            selected = sources.provider(spec.provider).select(spec)
            _logger.debug("Counters that %s selects: %d.", spec, len(selected))
            by_name |= {each.name: each for each in selected}
        self.all: list[Counter] = list(by_name.values())

    def read(self, *, is_closing: bool = False, only: Sequence[Counter] | None = None) -> Reading:
        """Read the counters, or `only` some. One that cannot be read has an error for its value.

        A closing reading goes through the providers backwards, so that the cost of reading one
        falls outside what the quieter ones count.
        """
        wanted, found = self.all if only is None else only, Reading()
        for name in reversed(PROVIDERS) if is_closing else PROVIDERS:
            if counters := [each for each in wanted if each.provider == name]:
                found |= timed_reading(self.sources.provider(name), counters)
        return {counter: found[counter] for counter in wanted}

    def with_symbols(self, reading: Reading) -> Reading:
        """Return a reading in which enumerators and pointers have their names."""
        named = dict(reading)
        for counter, value in reading.items():
            if counter.provider == "symbol" and isinstance(value, Value):
                provider = cast("SymbolProvider", self.sources.provider("symbol"))
                symbol = provider.symbol_for(counter, int(value.number))
                named[counter] = value._replace(symbol=symbol)
        return named

    def read_all(self) -> Reading:
        """Read the counters, and raise the error of the first that cannot be read."""
        reading = self.read()
        for value in reading.values():
            if isinstance(value, GuestprofError):
                raise value
        return reading


def timed_reading(provider: Provider, counters: Sequence[Counter]) -> Reading:
    """Read counters of one provider, and give each value the time halfway through the read."""
    start = time.monotonic_ns()
    try:
        found = provider.read(counters)
    except GuestprofError as error:
        return dict.fromkeys(counters, error)
    middle = (start + time.monotonic_ns()) // 2
    return {
        counter: parts if isinstance(parts, GuestprofError) else Value(middle, parts)
        for counter, parts in found.items()
    }
