"""What the sampler sends is what the recorder receives."""

import pickle
import random
from typing import NamedTuple

from guestprof.capture.columns import flattened, restored
from guestprof.capture.messages import FlatBatch
from guestprof.capture.source import Batch, SamplingTotals
from guestprof.machine import CpuState, Paging, Privilege, Snapshot, Survey


class Later(NamedTuple):
    """Stands for a snapshot with a field that the channel has never heard of."""

    snapshot: Snapshot
    new: object


def random_snapshot(chance):
    paging = chance.choice([None, Paging(4, chance.getrandbits(40))])
    registers = tuple(chance.getrandbits(64) for _ in range(16))
    state = CpuState(*registers[:2], registers, 64, chance.choice(list(Privilege)), False, paging)
    stack = chance.choice([None, (), ((state.sp, chance.randbytes(64)),)])
    survey = chance.choice([None, Survey(1), Survey(2, ((0, b"page"),), (0,), ((0, 4096),))])
    return Snapshot(chance.getrandbits(50), 0, state, True, chance.randbytes(8), stack, survey)


def test_a_batch_of_any_size_arrives_with_the_same_values_and_types():
    chance = random.Random(1)
    for size in range(20):
        batch = Batch([random_snapshot(chance) for _ in range(size)], SamplingTotals())
        arrived = pickle.loads(pickle.dumps(FlatBatch.of(batch))).restored()
        assert repr(arrived) == repr(batch)


def test_a_new_field_arrives_whatever_it_holds():
    chance = random.Random(2)
    for size in range(20):
        kinds = [None, 7, [1], (), Paging(1, 2), random_snapshot(chance)]
        values = [Later(random_snapshot(chance), chance.choice(kinds)) for _ in range(size)]
        arrived = restored(pickle.loads(pickle.dumps(flattened(values))))
        assert repr(list(arrived)) == repr(values)
