"""The lines that say how a recording or a trace went."""

from guestprof.output.amounts import duration
from guestprof.output.text import percent
from guestprof.profile.model import Circumstances


def sampling_summary(circumstances: Circumstances, samples: int) -> str:
    """Return how many samples were taken, and how well the rate was kept."""
    about = circumstances
    if about.period:
        return (
            f"Counted instructions for {about.duration:.1f} s and sampled {samples:,} stacks, "
            f"ended by {about.ended_by}."
        )
    return (
        f"Recorded {samples:,} samples in {about.duration:.1f} s, ended by {about.ended_by}: "
        f"{about.achieved_rate:,.0f} Hz of {about.rate:,g} Hz; "
        f"{about.late:,} late, {about.missed:,} missed, {about.failed:,} failed."
    )


def cost_summary(circumstances: Circumstances, samples: int, *, delays_guest: bool) -> str:
    """Return what sampling cost the guest. `delays_guest` is the source's quality of that name."""
    if circumstances.held:
        per_vcpu = circumstances.held / circumstances.vcpus
        return (
            f"The guest was held for at most {1000 * per_vcpu:,.0f} ms "
            f"({percent(per_vcpu, circumstances.duration)}), "
            f"{1e6 * circumstances.held / samples:,.0f} µs a sample."
        )
    if delays_guest:
        return "The guest was never stopped, though it waits for the monitor at times."
    return "The guest was not held for any sample."


def trace_summary(circumstances: Circumstances, clock_hz: float, clock_source: str) -> str:
    """Return how many events were traced and lost, and by which clock they were timed."""
    about = circumstances
    return (
        f"Traced {about.events_kept:,} events over {duration(about.duration)}, ended by "
        f"{about.ended_by}; {about.events_lost:,} lost. "
        f"The guest's clock ticks at {clock_hz:,.0f} Hz, {clock_source}."
    )
