"""The source of samples for a guest that needs no holding, such as a saved one."""

from collections import deque
from contextlib import ExitStack, closing

from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import Sampler, SamplingRequest
from guestprof.capture.source import Batch, Ended, Event, Reason, SampleSource
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.guest.target import Target
from guestprof.vmm.opening import open_guest


class InProcessSampler(SampleSource):
    """Runs a `Sampler` within `receive`, and is for one thread alone.

    The recorder deals with each tick before the next is taken. A change of policy therefore holds
    from the very next tick, and the same guest always gives the same samples.
    """

    # It is its sampler's outlet, where nothing ever piles up.
    backlog = 0

    def __init__(self, request: SamplingRequest) -> None:
        self._request = request
        self._events: deque[Event] = deque()
        self._resources = ExitStack()
        self._sampler: Sampler | None = None

    def attach(self, target: Target, policy: CapturePolicy) -> None:
        try:
            guest = self._resources.enter_context(closing(open_guest(target)))
            self._sampler = Sampler(guest, self._request, policy, self)
        except GuestprofError as error:
            self.post(Ended.by(error))
            return
        self._resources.callback(self._sampler.close)
        self._events.append(self._sampler.attached)

    def post(self, event: Batch | Ended) -> None:
        self._events.append(event)

    def set_sampling(self, is_on: bool) -> None:
        if self._sampler:
            self._sampler.set_sampling(is_on)

    def set_policy(self, policy: CapturePolicy) -> None:
        if self._sampler:
            self._sampler.set_policy(policy)

    def finish(self, reason: Reason) -> None:
        if self._sampler:
            self._sampler.end(Ended(reason))

    def receive(self, timeout: float) -> Event | None:
        if self._sampler and not self._events:
            if self._sampler.ending:
                self._sampler.post_ending()
            else:
                self._sampler.step()
                self._sampler.flush()
        return self._events.popleft() if self._events else None

    @property
    def guest(self) -> GuestView:
        assert self._sampler
        return self._sampler.guest

    def close(self) -> None:
        self._resources.close()
