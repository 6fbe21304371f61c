"""Engine `inside` leaves a sample where its tick found the vCPU, however late the rest comes."""

from guestprof.vmm.qemu.inside.glimpses import GlimpseCorrector
from guestprof.vmm.qemu.inside.modes import Modes
from guestprof.vmm.qemu.inside.records import Glimpse, Visit

# The values are: whether the vCPU is halted, its PC, and its stack pointer.
MODES = Modes(3, None, pc=1, sp=2)
IN_CALLEE, IN_CALLER, HALTED = (0, 0x200, 0x7F8), (0, 0x105, 0x800), (1, 0x300, 0x800)


def corrected(*ticks):
    """Each tick is a glimpse, and the values of its visit. Returns the values that then stand."""
    corrector, results = GlimpseCorrector(MODES), []
    for glimpse, values in ticks:
        visit = Visit(glimpse.vcpu, glimpse.visit, values, {}, {}, (), (), False, None, (), None)
        result = corrector.corrected(glimpse, visit)
        assert (result.time_ns, result.vcpu) == (glimpse.time_ns, glimpse.vcpu)
        results.append(result.values)
    return results


def test_waiting_for_a_visit_counts_where_the_tick_that_asked_for_it_fell():
    ticks = (
        (Glimpse(10, 0, 1, IN_CALLEE, True), IN_CALLER),
        (Glimpse(10, 1, 1, IN_CALLER, True), IN_CALLER),
        (Glimpse(20, 0, 1, IN_CALLER, True), IN_CALLER),
        (Glimpse(30, 0, 1, None, False), IN_CALLER),
        (Glimpse(40, 0, 2, IN_CALLER, True), IN_CALLER),
    )
    assert corrected(*ticks) == [IN_CALLEE, IN_CALLER, IN_CALLEE, IN_CALLEE, IN_CALLER]


def test_a_slow_block_keeps_its_own_ticks():
    slow = (0, 0x400, 0x7F0)
    ticks = (
        (Glimpse(10, 0, 1, IN_CALLEE, False), IN_CALLER),
        (Glimpse(20, 0, 1, slow, True), IN_CALLER),
    )
    assert corrected(*ticks) == [IN_CALLEE, slow]


def test_a_vcpu_that_has_halted_since_the_tick_is_idle_from_then_on():
    ticks = (Glimpse(10, 0, 1, IN_CALLEE, True), HALTED), (Glimpse(20, 0, 1, None, False), HALTED)
    assert corrected(*ticks) == [IN_CALLEE, None]


def test_only_the_pc_is_kept_of_a_glimpse_that_was_finished_after_its_visit():
    late = Glimpse(10, 0, 1, (0, 0x200, 0x123), False, has_only_pc=True)
    assert corrected((late, IN_CALLER)) == [(0, 0x200, 0x800)]
    assert corrected((late, HALTED)) == [None]
