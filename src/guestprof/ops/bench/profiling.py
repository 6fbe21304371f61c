"""`bench --profile`: records one more run, with a phase for each row, and shows what was hot."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from guestprof.analysis.filtering import apply_filters
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.bench.recorded_run import run_in_phases
from guestprof.bench.running import Agent
from guestprof.files import DEFAULT_RECORDING
from guestprof.locate.given import close_given, open_given
from guestprof.notices import Notify, info
from guestprof.ops.bench.options import BenchObserver, ExtraRunOptions
from guestprof.ops.flame import draw_profile
from guestprof.ops.profiles import ProfileOptions, open_profile
from guestprof.ops.saving import save
from guestprof.output.drawing import Drawing
from guestprof.output.text import percent
from guestprof.profile.destination import check_destination
from guestprof.profile.model import Profile
from guestprof.profile.writer import RecordingWriter
from guestprof.record.observer import Beginning, Observer
from guestprof.record.recorder import NamingFiles
from guestprof.record.sampling import record_during
from guestprof.vmm.opening import open_guest

_PAGE = Path("guestprof-bench.html")
_MOST_NAMED = 3


def check_profiling(options: ExtraRunOptions) -> None:
    """Raise unless the recording can be written, the guest reached, and the given files opened."""
    assert options.target
    check_destination(DEFAULT_RECORDING)
    with closing(open_guest(options.target)):
        close_given(open_given(options.files))


def profile_rows(
    options: ExtraRunOptions,
    agent: Agent,
    arguments: Sequence[str],
    timeout: float,
    notify: Notify,
    observer: BenchObserver,
) -> None:
    """Record a run, give a notice of each row's hottest functions, and write the viewer's page."""
    assert options.target
    # Without a sysroot of the user's, the agent's own folder serves to name its frames.
    sysroot = options.sysroot or (agent.built and agent.built.parent)
    phases = record_during(
        partial(run_in_phases, agent, arguments, options.profile_seconds, timeout),
        options.target,
        RecordingWriter(DEFAULT_RECORDING),
        NamingFiles(elves=options.files, sysroot=sysroot),
        _Relay(notify, observer),
    )
    rows = [phase.name for phase in phases]
    profile = open_profile(DEFAULT_RECORDING, ProfileOptions(), notify)
    for row in rows:
        notify(info("row-profile", f"{row}: {_describe_hottest(profile, row)}"))
    save(draw_profile(profile, Drawing(), as_page=True), _PAGE)
    notify(info("page-saved", f"Wrote {_PAGE}.", f"Next: open {_PAGE} in a browser."))
    if rows:
        next_step = f"Next: guestprof report --phase {rows[0]}"
        notify(info("recording-saved", f"Wrote {DEFAULT_RECORDING}.", next_step))


class _Relay(Observer):
    """Passes on what a benchmark's user should hear of its recording."""

    def __init__(self, notify: Notify, observer: BenchObserver) -> None:
        super().__init__(notify)
        self._observer = observer

    def indexed(self, done: int, total: int) -> None:
        self._observer.indexed(done, total)

    def began(self, beginning: Beginning) -> None:
        engine = beginning.circumstances.engine
        self.notify(info("recording", f"Recording one more run, with engine {engine}."))


def _describe_hottest(profile: Profile, phase: str) -> str:
    """Return the hottest functions of one phase, each with its share of the phase's self time."""
    functions = hottest_functions(named_stacks(apply_filters(profile, Filters(phases=(phase,)))))
    total = sum(each.own for each in functions)
    shares = (f"{each.name} {percent(each.own, total)}" for each in functions[:_MOST_NAMED])
    return ", ".join(shares) or "all idle"
