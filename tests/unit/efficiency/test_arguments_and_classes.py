"""The weights of a sample that serves twice, the settings that `rebuild` keeps, and the classes of results."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk

OPTIONS = {"obs": UNIT_INTERVAL, "bandwidth": 0.5}


@pytest.fixture
def table(rng):
    return {"x": rng.random(20_000), "u": rng.random(20_000), "w": np.full(20_000, 0.8)}


@pytest.mark.parametrize("name", ["weights", "generated_weights"])
def test_one_table_with_weights_on_one_side_is_refused(table, name):
    for generated in (table, pd.DataFrame(table), {"x": table["x"].copy(), "w": table["w"]}):
        with pytest.raises(ValueError, match=f"only `{name}` is given"):
            rk.Efficiency(table, generated, cut="u < 0.5", **{name: "w"}, **OPTIONS)


def test_other_table_takes_weights_on_one_side(table, rng):
    efficiency = rk.Efficiency(table, {"x": rng.random(20_000)}, cut="u < 0.5", weights="w", **OPTIONS)
    assert efficiency([0.5])[0] == pytest.approx(0.4, abs=0.015)


def test_one_file_with_weights_on_one_side_is_refused(tmp_path):
    path = tmp_path / "events.parquet"
    with pytest.raises(ValueError, match="only `weights` is given"):
        rk.Efficiency([path], [str(path)], cut="u < 0.5", weights="w", **OPTIONS)


@pytest.mark.parametrize(("generated_weights", "expected"), [("w", 0.5), ("1", 0.4)])
def test_one_table_takes_explicit_weights_for_both_sides(table, generated_weights, expected):
    efficiency = rk.Efficiency(table, table, cut="u < 0.5", weights="w", generated_weights=generated_weights, **OPTIONS)
    assert efficiency([0.5])[0] == pytest.approx(expected, abs=0.015)


def test_rebuild_keeps_a_given_independent_and_detects_it_otherwise(rng, tmp_path):
    generated = rng.random(5000)
    smeared = np.clip(generated[:4000] + 1e-3, 0, 1)
    rk.save(rk.Efficiency(smeared, generated, independent=False, **OPTIONS), tmp_path / "map.rkde")
    rebuilt = rk.load(tmp_path / "map.rkde").with_bandwidth(0.9).rebuild(smeared, generated)
    assert rebuilt.settings["independent"] is False
    assert "another production" not in rebuilt.describe()

    detected = rk.Efficiency(generated[:4000], generated, **OPTIONS)
    assert "independent" not in detected.settings
    assert "another production" in detected.rebuild(smeared, generated).describe()


def test_rebuild_replaces_the_kernel_by_a_degree(table):
    efficiency = rk.Efficiency(table, table, cut="u < 0.5", **OPTIONS)
    expected = rk.Efficiency(table, table, cut="u < 0.5", obs=UNIT_INTERVAL, degree=1)
    assert_allclose(efficiency.rebuild(table, table, cut="u < 0.5", degree=1)([0.2]), expected([0.2]), rtol=1e-3)


def test_nearest_neighbor_estimator_keeps_its_seed(rng):
    events = rng.random(500).round(1)
    pdf = rk.NearestNeighbourPDF(events, obs=UNIT_INTERVAL, seed=7)
    assert_allclose(pdf.rebuild(events).pdf([0.33, 0.61]), pdf.pdf([0.33, 0.61]), rtol=1e-12)
    assert pdf.variations()["smoother"].settings["seed"] == 7


@pytest.mark.parametrize(
    "estimator_class",
    [
        member
        for name in rk.__all__
        if inspect.isclass(member := getattr(rk, name)) and rk.Estimator in member.__mro__[1:]
    ],
)
def test_every_constructor_argument_is_a_setting_or_an_argument_of_rebuild(estimator_class):
    arguments = set(inspect.signature(estimator_class.__init__).parameters)
    arguments -= {
        "data",
        "obs",
        "extended",
        "norm",
        "name",
        "label",
        *inspect.signature(estimator_class.rebuild).parameters,
    }
    assert arguments <= set(inspect.signature(estimator_class._config_class).parameters)


def test_efficiency_and_ratio_are_siblings_that_combine(rng, tmp_path):
    events = rng.random(1000)
    efficiency = rk.Efficiency(events[:500], events, **OPTIONS)
    ratio = rk.Ratio(rng.beta(2, 2, 1000), events, **OPTIONS)
    assert not isinstance(ratio, rk.Efficiency)
    assert not isinstance(efficiency.density, rk.RelativeKDE)
    for shape, expected_class in [
        (2 * ratio * ratio, rk.Ratio),
        (ratio * efficiency, rk.Efficiency),
        (efficiency / ratio, rk.Efficiency),
    ]:
        rk.save(shape, tmp_path / "map.rkde")
        assert type(shape) is type(rk.load(tmp_path / "map.rkde")) is expected_class
    assert_allclose(rk.to_hist(ratio, bins=5).values()[2], ratio([0.5]), rtol=0.02)
    assert rk.Efficiency(events[:500], events, approximation=ratio, **OPTIONS).is_absolute
