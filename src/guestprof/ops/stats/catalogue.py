"""The operations of `stats providers` and `stats list`, which show what there is to read."""

import logging
from dataclasses import dataclass, field

from guestprof.counters.catalogue import ListedMetric, ProviderState, provider_states, usual_specs
from guestprof.counters.opening import Sources
from guestprof.counters.spec import Spec
from guestprof.guest.metrics import Metric
from guestprof.notices import Notify
from guestprof.ops.counter_sources import SourceOptions, parse_specs
from guestprof.ops.stats.sources import open_sources, require_sources

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """Which metrics to list, and of which sources."""

    # Each is PROVIDER[:METRIC]. With none, all that the sources lead to are listed.
    specs: tuple[str, ...] = ()
    sources: SourceOptions = field(default_factory=SourceOptions)


def providers(options: SourceOptions, notify: Notify) -> list[ProviderState]:
    """Return every provider, with what stands in the way of reading it."""
    with open_sources(options) as sources:
        return provider_states(sources)


def list_metrics(options: ListOptions, notify: Notify) -> list[ListedMetric]:
    """Return the metrics that the specs name. Variables can be listed from a file alone."""
    given, specs = options.sources, parse_specs(options.specs)
    beyond_files = [each for each in specs if not (each.provider == "symbol" and given.elves)]
    require_sources(given, beyond_files, ["list", *options.specs], notify)
    with open_sources(given) as sources:
        return [
            ListedMetric(spec.provider, each.name, each.kind, each.unit, each.scopes, each.about)
            for spec in specs or _whole_providers(sources, given)
            for each in _metrics(spec, sources, given, notify)
        ]


def _whole_providers(sources: Sources, given: SourceOptions) -> list[Spec]:
    """Return a spec for all the metrics of each provider that the options lead to."""
    from guestprof.binary.image import is_elf

    kernel = sources.guest.info.kernel if sources.has_target else None
    specs = [Spec(each.provider) for each in usual_specs(sources)]
    if given.elves or (kernel and is_elf(kernel)):
        return [Spec("symbol"), *specs]
    _logger.debug("Variables are not listed, since there is no ELF file.")
    return specs


def _metrics(spec: Spec, sources: Sources, given: SourceOptions, notify: Notify) -> list[Metric]:
    if spec.provider != "symbol" or sources.has_target:
        return sources.provider(spec.provider).metrics(spec)

    from guestprof.binary.variables import Variables
    from guestprof.counters.symbol import variable_metrics
    from guestprof.ops.given_files import given_files

    with given_files(given.elves, (), notify) as files:
        return variable_metrics(spec, (each for image, _ in files for each in Variables(image)))
