"""The conversion between configs and the "settings" mapping of a file."""

from dataclasses import fields

import pytest
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.estimators import configs
from zfit_relkde.estimators.state import EstimatorState
from zfit_relkde.estimators.stored_settings import decode_settings, encode_settings


@pytest.mark.parametrize(
    "config",
    [
        configs.RelativeKDEConfig((0.2,), "gaussian", "flat", (33,), min_width=(0.01,), observed=UNIT_INTERVAL),
        configs.AdaptiveKDEConfig((0.2,), "gaussian", "flat", (33,), pilot=None, sensitivity=0.5, iterations=2),
        configs.ExactKDEConfig((0.2,), "gaussian", None),
        configs.GEMConfig(30, "query", (2.0,)),
        configs.NearestNeighborConfig(30),
        configs.PolynomialConfig(3),
        configs.GaussianMixtureConfig(2, seed=1),
        configs.NeuralConfig((4,), 0.5, seed=1),
        configs.ClassifierConfig(None, (33,), seed=1),
    ],
    ids=lambda config: type(config).__name__,
)
def test_every_config_field_is_stored(config):
    state = EstimatorState(summary=None, config=config, exposure=None, auto_selected=("name",))
    decoded, _, auto_selected = decode_settings(encode_settings(state), type(config), UNIT_INTERVAL.region)
    assert auto_selected == ("name",)
    for field in fields(config):
        assert getattr(decoded, field.name) == getattr(config, field.name)


def test_exposure_and_selection_record_are_stored_but_not_public(rng):
    pdf = rk.RelativeKDE(rng.random(200), obs=UNIT_INTERVAL, approximation="flat")
    stored = encode_settings(pdf.state)
    assert list(pdf.settings) == ["bandwidth", "kernel", "approximation", "bins"]
    assert stored == {**pdf.settings, "measure": pdf.state.exposure, "automatic": ("bandwidth",)}
