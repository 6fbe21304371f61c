"""Engine `replay`: sample each moment of a saved guest, with no virtual machine monitor."""

from contextlib import ExitStack

from guestprof.capture.engine import Engine, Tick
from guestprof.capture.source import Qualities
from guestprof.guest.saved import SavedGuest
from guestprof.machine import Snapshot


class ReplayEngine(Engine[SavedGuest]):
    """Gives one tick after another as fast as they are collected, each with its saved time.

    Stacks are copied afresh under the present policy, so a replay learns as a recording does.
    """

    guest_type = SavedGuest
    summary = "it plays back saved moments"
    default_rate = 100

    def _open(self, resources: ExitStack) -> None:
        # The moments were saved by stopping the guest.
        self.qualities = Qualities(is_biased=self.guest.info.accelerator == "tcg", is_exact=True)
        self.memory = self.guest.memory
        self.surveyor.is_rationed = False
        self._has_begun = False

    def collect(self, now_ns: int, origin_ns: int) -> list[Tick]:
        # The guest moves on only now, so that until then it could be read as it was when sampled.
        if self._has_begun:
            self.guest.advance()
            self.memory = self.guest.memory
        self._has_begun = True
        return [self._snapshots(with_surveys=True)]

    def look(self) -> Tick:
        return self._snapshots(with_surveys=False)

    def _snapshots(self, with_surveys: bool) -> Tick:
        return [
            Snapshot(
                self.guest.time_ns,
                cpu,
                state,
                exact=self.qualities.is_exact,
                code=self.code_window(state),
                stack=self.copier.copy(self.memory, state) if self.copier else None,
                survey=self.surveyor.of_stopped(self.memory, state) if with_surveys else None,
                thread=self.thread_of(cpu, state),
            )
            for cpu, state in enumerate(self.guest.states())
        ]


ENGINE = ReplayEngine
