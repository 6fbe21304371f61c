"""The providers `guest` and `host` on Linux. A scope that is a number is a PID."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guestprof.counters.model import Counter, Reading
from guestprof.counters.spec import Spec
from guestprof.counters.tables import chosen_counters, chosen_metrics, parts_of
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric, Parts, Table
from guestprof.guest_os.linux.proc_process import (
    no_process,
    parse_stat,
    process_patterns,
    process_table,
)
from guestprof.guest_os.linux.proc_system import PARSERS
from guestprof.guest_os.linux.processes import Process, Thread
from guestprof.guest_os.linux.procfs import Proc


class ProcessDetails(NamedTuple):
    """One process, with all its counters and its threads."""

    process: Process
    reading: Reading
    threads: list[Thread]


def _is_pid(scope: str) -> bool:
    return re.fullmatch("[1-9][0-9]*", scope) is not None


class LinuxProvider:
    """A `Provider` of the metrics in one system's /proc: the whole system's, and each process's."""

    def __init__(self, proc: Proc) -> None:
        self.proc = proc
        # The file that holds each metric of the system, so that only those wanted are read.
        self._file_of: dict[Metric, str] = {}
        # When each process started, by its PID. This tells it from a later one with that PID.
        self._started: dict[str, int] = {}

    @cached_property
    def _system(self) -> Table:
        return self._system_table(self.proc.read(list(PARSERS)))

    def _system_table(self, files: dict[str, str]) -> Table:
        table: Table = {}
        with self.proc.parsing():
            for path in filter(files.__contains__, PARSERS):
                found = PARSERS[path](files[path], self.proc)
                self._file_of |= dict.fromkeys(found, path)
                table |= found
        return table

    def _process_table(self, pid: str, files: dict[str, str]) -> Table:
        if f"{pid}/stat" not in files:
            raise no_process(pid, self.proc)
        with self.proc.parsing():
            started = parse_stat(files[f"{pid}/stat"]).start_ticks
            if self._started.setdefault(pid, started) != started:
                raise GuestprofError(f"Process {pid} has ended, and another has its PID.")
            return process_table(pid, files, self.proc)

    def _of_process(self, pid: str) -> Table:
        return self._process_table(pid, self.proc.read(process_patterns(pid)))

    def metrics(self, spec: Spec) -> list[Metric]:
        if _is_pid(spec.scope):
            return chosen_metrics(spec, self._of_process(spec.scope), "A process")
        merged = {metric.name: metric for metric in self._system}
        for metric in self._of_any_process():
            other = merged.get(metric.name)
            scopes = f"{other.scopes} or PID".removeprefix(" or ") if other else "PID only"
            merged[metric.name] = (other or metric)._replace(scopes=scopes)
        return chosen_metrics(spec, sorted(merged.values(), key=lambda each: each.is_detail))

    def _of_any_process(self) -> Table:
        """Return the table of the reading process, to learn which metrics a process has.

        The process's own files stand in for those of a thread, which have the same form.
        """
        files = self.proc.read([f"self/{name}" for name in ("stat", "status", "io", "schedstat")])
        files |= {path.replace("/", "/task/1/"): text for path, text in files.items()}
        with self.proc.parsing():
            return process_table("self", files, self.proc)

    def select(self, spec: Spec) -> list[Counter]:
        if _is_pid(spec.scope):
            metrics = self.metrics(spec)
            return [Counter(spec.provider, each, spec.scope, spec.kind) for each in metrics]
        # As in Motor OS, PID 0 is the whole system.
        spec, table = spec._replace(scope="") if spec.scope == "0" else spec, self._system
        try:
            return chosen_counters(spec, table)
        except GuestprofError:
            of_processes = set()
            with suppress(GuestprofError):
                of_processes = {metric.name for metric in self._of_any_process()}
            if spec.metric not in of_processes - {metric.name for metric in table}:
                raise
        name = f"{spec.provider}:{spec.metric}"
        raise GuestprofError(f"{name} is of one process.", f"Write {name}:PID.")

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        pids = {each.scope for each in counters if _is_pid(each.scope)}
        paths = {self._file_of[each.metric] for each in counters if each.scope not in pids}
        files = self.proc.read([*paths, *(each for pid in pids for each in process_patterns(pid))])
        system = self._system_table(files)
        found = {each: parts_of(each, system) for each in counters if each.scope not in pids}
        for pid in pids:
            wanted = [each for each in counters if each.scope == pid]
            try:
                table = self._process_table(pid, files)
                found |= {each: parts_of(each._replace(scope=""), table) for each in wanted}
            except GuestprofError as error:
                found |= dict.fromkeys(wanted, error)
        return found
