"""Recording a guest about which the recorder first has to learn something.

Some things, such as the way to a second stack, the recorder learns from a sample and then tells the
sampler. On a busy host any number of samples are taken in between. So these tests give the recorder
a set number of samples, pause the guest until it has dealt with them, and count every later sample.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guestprof.profile.model import Profile
from support.product import recorder, recording
from support.qemu import wait_until


class Learned(NamedTuple):
    # What the user was told.
    told: str
    # The recording, without the samples that it learned from.
    later: Profile


def record_after_learning(guest, *arguments, select, learns_from, rounds=1, until):
    """Record until `until(later)` is true, where `later` is the profile since the last pause.

    `select(profile)` lists the samples that teach the lesson. The recorder gets `learns_from` of
    them before a pause. A lesson that builds on another needs a further round.
    """
    taken = 0

    def later(profile):
        is_later = np.arange(len(profile.samples.stack)) >= taken
        return replace(profile, samples=profile.samples.where(is_later))

    with recorder("--qmp", guest.qmp, *arguments) as call:
        for _ in range(rounds):
            call.file.wait_for(until=lambda profile: len(select(later(profile))) >= learns_from)
            taken = len(_catch_up(guest, call).samples.stack)
        call.file.wait_for(until=lambda profile: until(later(profile)))
    return Learned(call.result.stderr, later(recording()))


def _catch_up(guest, call):
    """Pause the guest until all of its samples are in the file, and return that profile."""
    notices = call.stderr.count("is paused")

    def pause():
        # QEMU tells nobody of a pause that falls within a hold of engine `stop`, which ends it.
        guest.monitor.execute("stop")
        return call.stderr.count("is paused") > notices

    try:
        wait_until(pause, "the recorder to see the pause")
        paused_s = recording().recording.paused
        return call.file.wait_for(until=lambda profile: profile.recording.paused > paused_s)
    finally:
        guest.monitor.execute("cont")
