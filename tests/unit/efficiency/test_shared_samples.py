"""Products and ratios of maps whose samples share events, against toys and binomial errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.data.binned_sample import BinnedSample
from zfit_relkde.data.chunks import Chunk
from zfit_relkde.estimation.fold_multipliers import FoldMultipliers, share_events
from zfit_relkde.numerics.grid import Grid

X = np.array([0.2, 0.5, 0.8])
SIGNED = {"weights": "w", "generated_weights": "w"}


def draw_table(rng, event_count=10_000):
    return {"x": rng.random(event_count), "u": rng.random(event_count), "w": rng.normal(1, 0.8, event_count)}


def build_efficiency(table, limit, **options):
    generated = None if "n_generated" in options else table
    return rk.Efficiency(table, generated, cut=f"u < {limit}", obs=UNIT_INTERVAL, **options)


def bin_events(events, node_count):
    return BinnedSample.from_chunks([Chunk(events[None])], Grid(UNIT_INTERVAL.region.axes, (node_count,)))


def test_fold_multipliers_give_the_poisson_covariance_of_a_subset_on_another_grid(rng):
    events = rng.random(5000)
    samples = [bin_events(events, 700), bin_events(events[:4500], 1025)]
    totals = []
    for _ in range(400):
        multipliers = FoldMultipliers.draw([sample.grid for sample in samples], 1, rng)
        totals.append([multipliers.resample(sample).totals.sumw for sample in samples])
    full_totals, subset_totals = np.transpose(totals)
    assert full_totals.mean() == pytest.approx(5000, abs=15)
    assert full_totals.std() == pytest.approx(np.sqrt(5000), rel=0.12)
    assert (full_totals - subset_totals).std() == pytest.approx(np.sqrt(500), rel=0.12)


def test_common_events_are_detected_across_grids(rng):
    events = rng.random(5000)
    assert share_events(bin_events(events, 257), bin_events(events[:2000], 100))
    assert not share_events(bin_events(events[2000:], 257), bin_events(events[:2000], 100))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tight_options", "loose_options"),
    [
        ({}, {}),
        ({"bins": 300, **SIGNED}, {"bins": 513, **SIGNED}),
        ({"n_generated": 10_000}, {"n_generated": 10_000}),
    ],
    ids=["plain", "signed weights on different grids", "counted"],
)
def test_ratio_and_product_of_nested_cuts_match_toys(rng, tight_options, loose_options):
    def build_pair():
        table = draw_table(rng)
        tight = build_efficiency(table, 0.75, bandwidth=0.2, **tight_options)
        return tight, build_efficiency(table, 0.8, bandwidth=0.2, **loose_options)

    tight_toys, loose_toys = np.transpose(
        [[efficiency(X) for efficiency in build_pair()] for _ in range(150)], (1, 0, 2)
    )
    tight, loose = build_pair()
    assert_allclose((tight / loose).uncertainty(X), np.std(tight_toys / loose_toys, axis=0), rtol=0.25)
    product_std = np.std([replica(X) for replica in (tight * loose).bootstrap(150, seed=1)], axis=0)
    assert_allclose(product_std, np.std(tight_toys * loose_toys, axis=0), rtol=0.3)


@pytest.mark.slow
def test_correlation_survives_separate_files(rng, tmp_path):
    table = draw_table(rng, 20_000)
    for limit in (0.48, 0.5):
        rk.save(build_efficiency(table, limit, bandwidth=0.2), tmp_path / f"{limit}.rkde")
    ratio = rk.load(tmp_path / "0.48.rkde") / rk.load(tmp_path / "0.5.rkde")
    kernel_event_count = 10_000 * 0.2 / 0.6
    assert_allclose(ratio.uncertainty(X), np.sqrt(0.96 * 0.04 / kernel_event_count), rtol=0.2)


@pytest.mark.slow
def test_maps_from_different_samples_stay_independent(rng):
    first, second = (build_efficiency(draw_table(rng), 0.5, bandwidth=0.2, bins=129) for _ in range(2))
    relative_errors = [efficiency.uncertainty(X) / efficiency(X) for efficiency in (first, second, first / second)]
    assert_allclose(relative_errors[2], np.hypot(*relative_errors[:2]), rtol=0.12)


@pytest.mark.slow
def test_default_maps_are_correlated(rng):
    table = draw_table(rng)
    tight, loose = (build_efficiency(table, f"{fraction} * (0.3 + 0.4 * x)") for fraction in (0.96, 1))
    ratio = tight / loose
    uncertainty = ratio.uncertainty(X)
    independent_error = np.hypot(tight.uncertainty(X) / tight(X), loose.uncertainty(X) / loose(X))
    assert uncertainty.mean() < 0.5 * independent_error.mean()
    assert np.all(np.abs(ratio(X) - 0.96) < 3 * uncertainty)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_generated": 10_000}], ids=["sample", "counted"])
def test_band_of_a_ratio_of_defaults_matches_toys(rng, options):
    def build_ratio():
        table = draw_table(rng)
        tight, loose = (build_efficiency(table, f"{scale} * (0.2 + 0.7 * x * x)", **options) for scale in (0.96, 1))
        return tight / loose

    x = np.linspace(0.05, 0.95, 19)
    ratios = [build_ratio() for _ in range(16)]
    rms_error = np.sqrt(np.mean([(ratio(x) - 0.96) ** 2 for ratio in ratios]))
    rms_band = np.sqrt(np.mean([ratio.uncertainty(x) ** 2 for ratio in ratios[:3]]))
    assert 0.6 < rms_band / rms_error < 1.7


@pytest.mark.slow
def test_smeared_copies_on_different_grids_are_correlated(rng):
    generated, score = rng.random((2, 20_000))
    smeared = 1 - np.abs(1 - np.abs(generated + rng.normal(0, 0.003, 20_000)))
    options = {"obs": UNIT_INTERVAL, "bandwidth": 0.2, "independent": False}
    tight = rk.Efficiency(smeared[score < 0.48], generated, bins=300, **options)
    loose = rk.Efficiency(smeared[score < 0.5], generated, bins=513, **options)
    kernel_event_count = 10_000 * 0.2 / 0.6
    assert_allclose((tight / loose).uncertainty(X), np.sqrt(0.96 * 0.04 / kernel_event_count), rtol=0.25)
