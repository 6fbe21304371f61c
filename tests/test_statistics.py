import math

import numpy as np
import pytest

from guestprof import statistics
from guestprof.analysis.diff.pairs import ratio_limits


@pytest.mark.parametrize("probability", [0.01, 0.4, 0.6, 0.975, 0.999999])
def test_t_quantiles_match_the_closed_forms(probability):
    cauchy = math.tan(math.pi * (probability - 0.5))
    two = (2 * probability - 1) / math.sqrt(2 * probability * (1 - probability))
    assert statistics.t_quantile(probability, 1) == pytest.approx(cauchy, rel=1e-8)
    assert statistics.t_quantile(probability, 2) == pytest.approx(two, rel=1e-8)


@pytest.mark.parametrize("freedom", [3.5, 10, 300, 9999])
def test_the_density_beyond_a_t_quantile_adds_up_to_its_tail(freedom):
    t = statistics.t_quantile(0.9999, freedom) * np.geomspace(1, 1000, 100_001)
    log_scale = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    density = np.exp(log_scale - (freedom + 1) / 2 * np.log1p(t * t / freedom))
    area = ((density[1:] + density[:-1]) / 2 * np.diff(t)).sum() / math.sqrt(freedom * math.pi)
    assert area == pytest.approx(1e-4, rel=1e-4)


def test_intervals_of_means_hold_as_often_as_they_say():
    random, trials = np.random.default_rng(1), 600
    means = [statistics.mean_interval(random.normal(5, 2, 3).tolist()) for _ in range(trials)]
    changes = [
        statistics.difference_interval(
            random.normal(1, 1, 4).tolist(), random.normal(6, 3, 5).tolist()
        )
        for _ in range(trials)
    ]
    for intervals in (means, changes):
        assert 0.92 < sum(each.low <= 5 <= each.high for each in intervals) / trials < 0.98
    assert statistics.difference_interval([1, 1], [3, 3]) == (2, 2, 2)


@pytest.mark.parametrize("confidence", [0.95, 0.99995])
@pytest.mark.parametrize("mean", [0.3, 2, 11, 40, 900])
def test_count_limits_miss_no_more_than_they_say(mean, confidence):
    counts = np.arange(2000.0)
    chance = np.exp(counts * math.log(mean) - mean - [math.lgamma(n + 1) for n in counts])
    low, high = statistics.count_limits(counts, statistics.errors_within(confidence))
    assert 0 < chance[(low > mean) | (high < mean)].sum() <= 1 - confidence


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_the_variance_of_a_sum_allows_for_correlation(correlation):
    series = np.random.default_rng(2).normal(size=(164, 3000))
    for row in range(1, len(series)):
        series[row] += correlation * series[row - 1]
    series = series[100:]
    assert 0.8 < statistics.variance_of_sum(series).mean() / series.sum(axis=0).var() < 1.3


def test_a_step_is_no_noise_about_a_trend():
    noise = np.random.default_rng(3).normal(size=(64, 3000))
    stepped = noise + 3 * (np.arange(64) > 20)[:, None]
    assert statistics.variance_of_sum_about_trend(stepped).mean() == pytest.approx(64, rel=0.1)
    assert statistics.variance_of_sum(stepped).mean() > 500


@pytest.mark.parametrize("probability", [0.5, 0.99])
@pytest.mark.parametrize("values", [2, 3, 5, 20])
def test_the_quantiles_of_sample_variances(values, probability):
    variances = np.random.default_rng(1).normal(size=(100_000, values)).var(axis=1, ddof=1)
    found = statistics.variance_quantile(statistics.normal_quantile(probability), values - 1)
    assert found == pytest.approx(np.quantile(variances, probability), rel=0.06)


def test_limits_of_paired_ratios_keep_their_risk_and_see_through_bursts():
    generator = np.random.default_rng(0)

    def limits(count, factor):
        runs = np.exp(generator.normal(0, 0.03, (2, count)))
        runs *= np.where(generator.random((2, count)) < 0.08, 1.7, 1)
        return ratio_limits(runs[0], factor * runs[1], 0.05)

    for count in (4, 9, 30):
        assert (
            np.mean([low <= 1.1 <= high for low, high in (limits(count, 1.1) for _ in range(1000))])
            > 0.935
        )
    assert np.mean([limits(30, 1.1)[0] > 1 for _ in range(200)]) > 0.95
    assert ratio_limits(np.ones(4), np.full(4, 2), 0.05) == (0, np.inf)
