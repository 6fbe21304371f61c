"""The options that say where counters are read from, which `stats` and `bench` share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from guestprof.counters.spec import Spec, parse_spec
from guestprof.files import GivenPath
from guestprof.ops.shells import ShellOptions
from guestprof.ops.targets import TargetOptions


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """What the providers need: a target for vm and symbol, files for symbol, a shell for guest."""

    target: TargetOptions = field(default_factory=TargetOptions)
    elves: tuple[GivenPath, ...] = ()
    shell: ShellOptions = field(default_factory=ShellOptions)


def parse_specs(texts: Iterable[str], scope: str | None = None) -> list[Spec]:
    """Parse texts of the form PROVIDER[:METRIC[:SCOPE]]. `scope` applies to each of them."""
    return [parse_spec(text, scope) for text in texts]
