"""From specs to readings.

with Sources(target, files, shell) as sources:
    counters = Counters(sources, [parse_spec("vm:disk.writes")])
    before = counters.read()
    ...
    for change in changes([before, counters.read(is_closing=True)]):
        print(change.name, change.amount, change.unit, change.is_gauge, change.doubt)
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from guestprof.counters.linux import LinuxProvider
from guestprof.counters.model import Counter, Provider, Reading, Value
from guestprof.counters.motor import MotorProvider
from guestprof.counters.spec import PROVIDERS, Spec
from guestprof.errors import GuestprofError
from guestprof.guest_os.linux.procfs import LocalProc, ShellProc
from guestprof.shell.shell import Shell

if TYPE_CHECKING:
    from guestprof.files import GivenPath
    from guestprof.guest.protocol import GuestView
    from guestprof.guest.target import Target
    from guestprof.guest_os.variables import GuestVariables


def guest_provider(shell: Shell) -> LinuxProvider | MotorProvider:
    if not shell.run("test -r /proc/stat").status:
        return LinuxProvider(ShellProc(shell))
    if motor := MotorProvider.find(shell):
        return motor
    raise GuestprofError(
        f"{shell.name} has neither Linux's /proc nor Motor OS's `stats`.",
        "On Linux, mount /proc. The providers vm and symbol work with any guest.",
    )


class Sources:
    """Each provider is opened when it is first wanted. The shell stays its caller's to close.

    QEMU's socket is held from then until the end of the `with` block, unless `guest` stands in.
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
        openers: dict[str, Callable[[], Provider]] = {
            "guest": self._open_guest_provider,
            "host": lambda: LinuxProvider(LocalProc()),
            "vm": self._vm,
            "symbol": self._symbol,
        }
        if name not in self._providers:
            self._providers[name] = openers[name]()
        return self._providers[name]

    @cached_property
    def guest(self) -> "GuestView":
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
        """In here, a variable that is out of sight fails at once, and is not waited for."""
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
        return guest_provider(self.shell)

    def _vm(self) -> Provider:
        from guestprof.counters.vm import VmProvider

        return VmProvider(self.guest)

    def _symbol(self) -> Provider:
        from guestprof.counters.symbol import SymbolProvider
        from guestprof.guest_os.variables import GuestVariables
        from guestprof.locate.given import close_given, open_given, with_kernel

        given = open_given(self._files)
        self._resources.callback(lambda: close_given(given))
        given = with_kernel(given, self.guest.info.kernel)
        self._variables = GuestVariables(self.guest, given)
        return SymbolProvider(self._variables)


class Counters:
    """Those that some specs name. A name that is not there raises at once, with the nearest."""

    def __init__(self, sources: Sources, specs: Sequence[Spec]) -> None:
        self.sources = sources
        chosen = (each for spec in specs for each in sources.provider(spec.provider).select(spec))
        self.all: list[Counter] = list({each.name: each for each in chosen}.values())

    def read(self, *, is_closing: bool = False, only: Sequence[Counter] | None = None) -> Reading:
        """A counter that cannot be read has an error for its value.

        A closing reading goes through the providers backwards, so that the cost of reading one
        falls outside what the quieter ones count.
        """
        wanted, found = self.all if only is None else only, Reading()
        for name in reversed(PROVIDERS) if is_closing else PROVIDERS:
            if counters := [each for each in wanted if each.provider == name]:
                found |= timed_reading(self.sources.provider(name), counters)
        return {counter: found[counter] for counter in wanted}

    def read_all(self) -> Reading:
        """Raises unless every one can be read."""
        reading = self.read()
        for value in reading.values():
            if isinstance(value, GuestprofError):
                raise value
        return reading


def timed_reading(provider: Provider, counters: Sequence[Counter]) -> Reading:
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
