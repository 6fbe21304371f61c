"""Describes what there is to read: the providers, and their metrics."""

import logging
from typing import NamedTuple

from guestprof.counters.motor import MotorProvider
from guestprof.counters.opening import Sources
from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Kind

_logger = logging.getLogger(__name__)

_ABOUT = {
    "symbol": "Integer variables in the guest's memory",
    "vm": "What QEMU and the host know about the guest",
    "guest": "Linux's /proc or Motor OS's stats, through a shell",
    "host": "This machine's /proc",
}


class ProviderState(NamedTuple):
    """A provider, and whether it can be read."""

    name: str
    about: str
    # Why it cannot be read, or None if it can.
    obstacle: str | None = None


class ListedMetric(NamedTuple):
    """A metric that a provider offers."""

    provider: str
    metric: str
    # None where only readings can tell, as for a variable.
    kind: Kind | None
    unit: str
    # What a scope of it is, in a word or two.
    scopes: str
    about: str

    @property
    def name(self) -> str:
        """The spec that selects it."""
        return f"{self.provider}:{self.metric}"


def provider_states(sources: Sources) -> list[ProviderState]:
    """Try to open each provider, and return how that went. Motor OS's own follow `guest`."""
    states = []
    for name, about in _ABOUT.items():
        if flags := _missing_flags(name, sources):
            _logger.debug("The provider %s is not tried, since it needs %s.", name, flags)
            states.append(ProviderState(name, about, f"Needs {flags}."))
            continue
        try:
            provider = sources.provider(name)
        except GuestprofError as error:
            states.append(ProviderState(name, about, str(error)))
            continue
        states.append(ProviderState(name, about))
        if isinstance(provider, MotorProvider):
            states += [
                ProviderState(f"guest:{each.id}", f"Motor OS's {each.name}, by {each.transport}")
                for each in provider.system.providers
            ]
    return states


def _missing_flags(provider: str, sources: Sources) -> str | None:
    """Return the flags that a provider needs and was not given."""
    if provider == "guest":
        return None if sources.shell else "--guest"
    return None if provider == "host" or sources.has_target else "--qmp, --gdb or --pid"


def usual_specs(sources: Sources) -> list[Spec]:
    """Return what is read when the user names nothing: the guest's main metrics, or the host's."""
    providers = []
    if sources.shell:
        providers.append("guest")
    if sources.has_target:
        providers.append("vm")
    providers = providers or ["host"]
    _logger.debug("No counter is named, so those of %s are taken.", " and ".join(providers))
    return [Spec(provider, is_brief=True) for provider in providers]
