"""`bench --counter` and `bench --profile`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from guestprof.analysis.filtering import apply_filters
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.bench.extra_runs import count_per_op, record_phases
from guestprof.bench.model import Side
from guestprof.bench.running import Agent
from guestprof.capture.messages import Attached
from guestprof.cli import terminal
from guestprof.cli.bench_options import Running
from guestprof.cli.flame import write_flame
from guestprof.cli.notes import Notes
from guestprof.counters.opening import Counters, Sources
from guestprof.locate.given import close_given, open_given
from guestprof.ops.counter_sources import parse_specs
from guestprof.ops.profiles import ProfileOptions, open_profile
from guestprof.output.text import percent
from guestprof.profile.model import Profile
from guestprof.profile.writer import check_destination
from guestprof.record.settings import Settings
from guestprof.vmm.opening import open_guest

_PAGE = Path("guestprof-bench.html")
_MOST_NAMED = 3


class _Narrator(Notes):
    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        self.note(f"Recording one more run, with engine {attached.engine}.")


def watchers(
    agent: Agent, arguments: Sequence[str], side: Side, silence: float, running: Running
) -> list[Callable[[], None]]:
    """The passes that are to follow the timed runs. What is wrong with their flags raises now."""
    specs, shell = parse_specs(running.counters), agent.shell if running.shell.where else None
    target, files = running.target.running(), running.elves
    with Sources(target, files, shell) as sources:
        Counters(sources, specs)

    def count() -> None:
        terminal.say("One more run, for the counters.")
        with Sources(target, files, shell) as sources:
            count_per_op(agent, arguments, side, silence, Counters(sources, specs))

    found = [count] * bool(specs)
    if not (running.profile and running.target):
        return found
    settings = Settings(target=target, files=files, sysroot=running.sysroot)
    check_destination(settings.output)
    with closing(open_guest(target)):
        close_given(open_given(files))

    def profile() -> None:
        stretched = [*arguments, "--stretch", str(max(round(1000 * running.profile_seconds), 1))]
        patience = silence + running.profile_seconds
        names = record_phases(agent, stretched, patience, settings, _Narrator())
        recorded = open_profile(settings.output, ProfileOptions(), terminal.tell)
        for name in names:
            terminal.say(f"{name}: {_hottest(recorded, name)}")
        write_flame(recorded, _PAGE)
        if names:
            terminal.say(f"Wrote {settings.output}. Next: guestprof report --phase {names[0]}")

    return [*found, profile]


def _hottest(profile: Profile, phase: str) -> str:
    rows = hottest_functions(named_stacks(apply_filters(profile, Filters(phases=(phase,)))))
    whole = sum(row.own for row in rows)
    return ", ".join(f"{r.name} {percent(r.own, whole)}" for r in rows[:_MOST_NAMED]) or "all idle"
