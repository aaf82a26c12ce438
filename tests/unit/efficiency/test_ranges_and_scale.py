"""An efficiency preserves the fit range of a model, and its own absolute scale."""

import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def create_unit_efficiency(phase_space):
    return rk.Efficiency.from_density(rk.UniformPDF(obs=phase_space))


@pytest.mark.filterwarnings("ignore:__add__:DeprecationWarning")  # zfit deprecates unions, but users still pass them
@pytest.mark.parametrize("conditional_obs", [(), "q"])
@pytest.mark.parametrize("range_source", ["obs", "norm", "gap"])
def test_apply_keeps_the_fit_range(range_source, conditional_obs):
    model_options = {
        "obs": {"obs": zfit.Space("x", 0.2, 1)},
        "norm": {"obs": UNIT_INTERVAL.space, "norm": zfit.Space("x", 0.2, 1)},
        "gap": {"obs": zfit.Space("x", 0.2, 0.4) + zfit.Space("x", 0.5, 1)},
    }
    model = zfit.pdf.Exponential(-2.0, **model_options[range_source])
    efficiency = create_unit_efficiency(UNIT_INTERVAL * rk.OneDimPhaseSpace("q", 0, 1))
    observed_pdf = efficiency.apply(model, given=conditional_obs)
    assert_allclose(observed_pdf.pdf([[0.3, 0.5], [0.9, 0.1]]), model.pdf([0.3, 0.9]), rtol=1e-6)


def test_apply_keeps_a_phase_space_that_the_model_range_contains():
    plot = rk.DalitzPhaseSpace(("s", "t"), mother=5.279, daughters=(0.494,) * 3)
    model = zfit.pdf.Exponential(-0.1, obs=zfit.Space("s", 0, 30))
    assert create_unit_efficiency(plot).apply(model).phase_space is plot


def test_apply_rejects_a_model_on_a_disjoint_range():
    with pytest.raises(ValueError, match="lies outside the efficiency's"):
        create_unit_efficiency(UNIT_INTERVAL).apply(zfit.pdf.Exponential(-1.0, obs=zfit.Space("x", 2, 3)))


def test_efficiency_freezes_the_parameters_of_its_generating_pdf(tmp_path):
    slope = zfit.Parameter("slope", 1.0)
    model = rk.FormulaPDF("exp(slope * x)", obs=UNIT_INTERVAL, params=[slope])
    sample = model.sample(50_000).to_numpy()
    phase_space = UNIT_INTERVAL.veto("x", 0.6, 0.8)
    efficiency = rk.Efficiency(sample, model, obs=phase_space, n_generated=100_000, bandwidth=0.2)
    points = [0.1, 0.9]
    original_values = efficiency(points)

    slope.set_value(3.0)
    path = tmp_path / "map.rkde"
    rk.save(efficiency, path)
    for equivalent in (rk.load(path, params=[slope]), efficiency.rebuild(sample), efficiency.with_bandwidth(1)):
        assert_allclose(equivalent(points), original_values, rtol=1e-9)
    replica = efficiency.bootstrap(1, 0)[0]
    assert_allclose([original_values, replica(points)], 0.5, atol=0.02)
    assert float(slope) == 3


def test_from_density_rejects_a_sum_of_efficiency_maps():
    sum_pdf = zfit.pdf.SumPDF([rk.GridPDF([level] * 2, obs=UNIT_INTERVAL) for level in (0.2, 0.4)], 0.5)
    for density in (sum_pdf, rk.restrict(sum_pdf, UNIT_INTERVAL)):
        with pytest.raises(ValueError, match="no weighted mean"):
            rk.Efficiency.from_density(density)
