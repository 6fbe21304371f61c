"""The operation `ab`: recording two commands in turn, and comparing them."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from guestprof.analysis.diff.looks import Looks, is_settled
from guestprof.errors import GuestprofError, UsageError
from guestprof.files import GivenPath, cannot_write
from guestprof.host.children import end_processes, family_of
from guestprof.importers.load import load_profile
from guestprof.notices import Notice, note
from guestprof.ops.common import AB_FOLDER, AB_MOST_RUNS, AB_TIMEOUT_S
from guestprof.ops.diff import ComparedRun, DiffOptions, DiffResult, diff
from guestprof.ops.profiles import ProfileOptions
from guestprof.ops.record import RecordOptions, record
from guestprof.ops.sessions import NamingFiles, Observer, Recorded, SamplingOptions, SessionOptions
from guestprof.ops.targets import TargetOptions
from guestprof.ops.worktree import Worktree, worktree_at
from guestprof.record.repeating import DOUBTS_ABOUT_REPEATING
from guestprof.record.session import END_NOT_REACHED
from guestprof.vmm.markers import last_lines

SideName = Literal["before", "after"]


@dataclass(frozen=True, kw_only=True)
class AbOptions:
    """The two sides, how to record each, and how to compare them."""

    # Its target has the command of the side after. All else in it serves both sides.
    session: SessionOptions
    before: tuple[str, ...]
    # A git revision, in a copy of which the side before is built and run.
    before_revision: str | None = None
    # A shell command that is run once for each side, before its first recording.
    build: str | None = None
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    files: NamingFiles = field(default_factory=NamingFiles)
    # Files that only one side has.
    before_elves: tuple[GivenPath, ...] = ()
    after_elves: tuple[GivenPath, ...] = ()
    # The runs a side. With None they go on until the answer is clear, or up to `most_runs`.
    runs: int | None = None
    most_runs: int = AB_MOST_RUNS
    # The seconds after which a run, or a build, is taken to hang.
    timeout: float = AB_TIMEOUT_S
    # The recordings go into a new folder in this one.
    folder: Path = AB_FOLDER
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    shares: bool = False
    fail_above: float | None = None


class AbResult(NamedTuple):
    """The comparison at the last look, and the folder that has the recordings."""

    diff: DiffResult
    folder: Path
    # What reading the runs has to say, once for all of them.
    notices: list[Notice]


class AbObserver(Observer):
    """Hears how `ab` goes, and how each of its recordings does."""

    def build_begins(self, side: SideName) -> None:
        """Hear that a side is about to be built."""

    def run_begins(self, side: SideName, number: int, most: int) -> None:
        """Hear that a side's run with this number, from 1, is next."""

    def looked(self, result: DiffResult) -> None:
        """Hear of a comparison that has not settled the matter."""


class _Side:
    """One side's command and files, and its runs so far."""

    def __init__(self, name: SideName, options: AbOptions, worktree: Worktree | None) -> None:
        self.name, self._options, self._worktree = name, options, worktree
        command = options.before if name == "before" else options.session.target.command
        files = options.files
        own = options.before_elves if name == "before" else options.after_elves
        files = replace(files, elves=(*files.elves, *own))
        self._folder = Path()
        if worktree:
            self._folder = worktree.counterpart(Path())
            self._folder.mkdir(parents=True, exist_ok=True)
            command = (
                "sh",
                "-c",
                f"cd {shlex.quote(str(self._folder))} && exec {shlex.join(command)}",
            )
            elves, symbols = (
                [each._replace(path=worktree.counterpart(each.path)) for each in paths]
                for paths in (files.elves, files.symbols)
            )
            sysroot = files.sysroot and worktree.counterpart(files.sysroot)
            files = replace(files, elves=elves, symbols=symbols, sysroot=sysroot)
        self._files = files
        self._session = replace(
            options.session,
            target=TargetOptions(command=command),
            is_quiet=True,
            time_limit=options.timeout + (options.session.duration or 0),
        )
        self.runs: list[ComparedRun] = []

    def build(self, script: str) -> None:
        """Run the build command in this side's folder. Raises if it fails."""
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                script,
                shell=True,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                status = process.wait(self._options.timeout)
                ending = f"ended with status {status}" if status else ""
            except subprocess.TimeoutExpired:
                ending = f"took more than {self._options.timeout:g} s, which is --timeout"
            finally:
                end_processes(family_of(process))
                process.wait()
            log.seek(0)
            if ending:
                cause = f"The build of the side {self.name} {ending}."
                raise GuestprofError(cause, last_lines(log.read()))

    def record(self, folder: Path, observer: Observer) -> Recorded:
        """Add one run. Raises if it has failed or has not reached its end."""
        output = folder / f"{self.name}-{len(self.runs) + 1}.data"
        sampling = self._options.sampling
        options = RecordOptions(
            session=self._session, sampling=sampling, files=self._files, output=output
        )
        try:
            recorded = record(options, observer)
        except UsageError:
            raise
        except GuestprofError as error:
            raise self.failure(error.cause, error.remedy) from error
        if recorded.circumstances.ended_by == "interrupt":
            raise GuestprofError(
                "Interrupted, so there is no verdict.", f"The runs are in {folder}."
            )
        if recorded.failure:
            raise self.failure(recorded.failure.cause, recorded.last_lines)
        if unreached := [each for each in recorded.notices if each.code in END_NOT_REACHED]:
            raise self.failure(unreached[0].text, recorded.last_lines)
        profile = load_profile(output)
        self._check_files([Path(each.path) for each in profile.mappings])
        self.runs.append(ComparedRun(output.name, profile))
        return recorded

    def _check_files(self, paths: list[Path]) -> None:
        """Raise if a side that was built in a worktree has run the checkout's own build."""
        worktree = self._worktree
        if worktree and paths and all(worktree.counterpart(p) != p.resolve() for p in paths):
            raise self.failure(
                f"It ran {paths[0]}, which is from your checkout and not from that revision.",
                "Give the command relative paths, and have it or --build make the kernel.",
            )

    def failure(self, cause: str, remedy: str) -> GuestprofError:
        return GuestprofError(f"The side {self.name} has failed: {cause}", remedy)


def ab(options: AbOptions, observer: AbObserver) -> AbResult:
    """Record both sides in turn, and compare them. A regression raises no error."""
    if options.shares and options.fail_above is not None:
        raise UsageError("Shares cannot show a slowdown: give --fail-above or --shares.")
    with ExitStack() as cleanup:
        revision = options.before_revision
        worktree = cleanup.enter_context(worktree_at(revision)) if revision else None
        before, after = _Side("before", options, worktree), _Side("after", options, None)
        if options.build:
            for side in before, after:
                observer.build_begins(side.name)
                side.build(options.build)
        return _Experiment(options, observer, before, after).run()


class _Experiment:
    """Takes pairs of runs until a look at them settles the matter."""

    def __init__(
        self, options: AbOptions, observer: AbObserver, before: _Side, after: _Side
    ) -> None:
        self._options, self._observer, self._sides = options, observer, (before, after)
        self._looks = Looks((options.runs,)) if options.runs else Looks.up_to(options.most_runs)
        self._folder = _new_folder(options.folder)
        # The exit status of the first run that ended with its guest.
        self._status: int | None = None

    def run(self) -> AbResult:
        for number in range(1, self._looks.runs[-1] + 1):
            pair = list(self._record_pair(number))
            if (repeats := self._repeats(pair)) or number in self._looks.runs:
                notices: list[Notice] = []
                result = self._compare(notices)
                if repeats or is_settled(result.comparison, self._options.fail_above):
                    return AbResult(result, self._folder, notices)
                self._observer.looked(result)
        if not self._options.runs:
            text = f"The answer was still not clear after {number} runs a side."
            remedy = "Give each run more work, raise --max-runs, or try --event instructions."
            notices.append(note("runs-used-up", text, remedy))
        return AbResult(result, self._folder, notices)

    def _record_pair(self, number: int) -> Iterator[Recorded]:
        # Each side goes first every other time, so that a drift of the host favours neither.
        for side in self._sides[:: 1 if number % 2 else -1]:
            self._observer.run_begins(side.name, number, self._looks.runs[-1])
            recorded = side.record(self._folder, self._observer)
            if recorded.circumstances.ended_by == "guest exit":
                self._check_status(side, recorded)
            yield recorded

    def _check_status(self, side: _Side, recorded: Recorded) -> None:
        """Raise if runs end differently. With isa-debug-exit, no status means success by itself."""
        if self._status is None:
            self._status = recorded.status
        elif recorded.status != self._status:
            cause = (
                f"It ended with status {recorded.status}, and the first run with {self._status}."
            )
            raise side.failure(cause, recorded.last_lines)

    def _repeats(self, pair: list[Recorded]) -> bool:
        """Return whether more runs would only give the same counts, and were not asked for."""
        codes = {notice.code for each in pair for notice in each.notices}
        is_counted = bool(self._options.sampling.period)
        return is_counted and not self._options.runs and not codes & DOUBTS_ABOUT_REPEATING

    def _compare(self, notices: list[Notice]) -> DiffResult:
        options, (before, after) = self._options, self._sides
        is_cut_off = any(
            run.profile.recording.ended_by == "duration" for run in before.runs + after.runs
        )
        wanted = DiffOptions(
            before=tuple(before.runs),
            after=tuple(after.runs),
            reading=options.reading,
            shares=options.shares,
            equal=None if is_cut_off else "work",
            fail_above=options.fail_above,
            is_paired=True,
            risk=self._looks.risk,
        )
        return diff(wanted, notices.append)


def _new_folder(parent: Path) -> Path:
    """Make a folder that is named after this moment, and that git will ignore."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=parent))
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise cannot_write(parent, error) from error
    return parent / folder.name
