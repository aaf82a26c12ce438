"""The internal interfaces of a Density: its evaluator, its state, template overrides and resampling."""

import hist
import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose, assert_array_equal
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.pdfs.model_tree import find_templates
from zfit_relkde.pdfs.overrides import override_templates
from zfit_relkde.pdfs.resampling import compute_replica_variance, get_resampler

LEFT_HALF = rk.OneDimPhaseSpace("x", 0, 0.5)


@pytest.fixture
def ramp():
    """The density 0.5 + x, without a statistical uncertainty."""
    return rk.GridPDF([1, 3], obs=UNIT_INTERVAL)


@pytest.fixture
def template():
    """A histogram of 400 and 1200 events."""
    histogram = hist.Hist.new.Reg(2, 0, 1, name="x").Weight()
    histogram.fill(np.repeat([0.25, 0.75], [400, 1200]))
    return rk.GridPDF.from_hist(histogram, UNIT_INTERVAL, interpolation="nearest")


def test_copy_shares_the_template_but_not_the_options(ramp):
    clone = ramp.copy(norm=LEFT_HALF, name="clone")
    assert clone.evaluator.template_id is ramp.evaluator.template_id
    assert clone.evaluator.get_nominal_density() is ramp.evaluator.get_nominal_density()
    assert clone.evaluator.zfit_options["name"] == "clone"
    assert_allclose(clone.pdf([0.25]), [2.0])
    assert_allclose(ramp.pdf([0.25]), [0.75])


def test_copies_still_share_the_template_after_pickling(ramp):
    original, clone = zfit.dill.loads(zfit.dill.dumps([ramp, ramp.copy(norm=LEFT_HALF)]))
    assert clone.evaluator.template_id is original.evaluator.template_id
    assert_allclose(clone.pdf([0.25]), [2.0])
    assert_allclose(original.pdf([0.25]), [0.75])


def test_state_and_options_restore_the_density(ramp):
    pdf = ramp.copy(norm=LEFT_HALF, label="ramp")
    restored = rk.GridPDF.from_state(**pdf.get_state(), **pdf.evaluator.zfit_options)
    assert restored.label == "ramp"
    assert_allclose(restored.pdf([0.25]), [2.0])


def test_override_reaches_a_nested_density_and_is_not_cached(ramp):
    model = rk.FactorisedPDF([ramp])
    uniform = rk.UniformPDF(obs=UNIT_INTERVAL)
    assert_allclose(model.pdf([0.25]), [0.75])
    with override_templates({ramp.evaluator.template_id: uniform.evaluator.get_nominal_density}):
        assert not model.evaluator.is_constant
        assert_allclose(model.pdf([0.25]), [1.0])
    assert_allclose(model.evaluator.get_active_density().evaluate_numpy({"x": np.array([0.25])}), [1.5])


def test_find_templates_lists_each_resampleable_density_once(ramp, template):
    model = zfit.pdf.SumPDF([ramp, template, rk.FactorisedPDF([template.copy(name="clone")])], [0.2, 0.3])
    assert [pdf.evaluator.template_id for pdf in find_templates(model)] == [template.evaluator.template_id]


def test_density_without_a_sample_has_no_resampler(ramp):
    assert ramp.resampler is None
    with pytest.raises(TypeError, match="cannot be resampled"):
        get_resampler(ramp)


def test_replica_depends_only_on_the_seed(template):
    first, repeated, other = (template.resampler.resample(np.random.default_rng(seed)).table for seed in (1, 1, 2))
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_replica_variance_of_a_histogram_is_binomial(template):
    def compute_left_fraction():
        density = template.evaluator.get_active_density()
        return density.integrate(LEFT_HALF.region) / density.integrate(template.region)

    std = np.sqrt(compute_replica_variance(compute_left_fraction, [template], 40))
    # 40 replicas determine a standard deviation to 11%.
    assert std == pytest.approx(np.sqrt(0.25 * 0.75 / 1600), rel=0.33)


@pytest.mark.parametrize("count", [10**9, 10**11, 2**32 + 5, 1e15])
def test_oversized_sample_is_refused(count, monkeypatch):
    monkeypatch.setattr("zfit_relkde.utils.memory.get_available_memory", lambda: 1e10)
    with pytest.raises(ValueError, match="Draw fewer events"):
        rk.UniformPDF(obs=UNIT_INTERVAL).sample(count)
