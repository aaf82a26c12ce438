"""Assumptions about the private attributes of zfit's parameters, spaces and PDFs."""

import re
from pathlib import Path

import numpy as np
import pytest
import zfit
from reference import DALITZ, UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.compat import internals
from zfit_relkde.compat.serialization import deserialize_zfit_pdf, serialize_zfit_pdf

PRIVATE_NAMES = re.compile(
    r"zfit\.(core|util|serialization|z\.zextension)|tensorflow\.python|__internal__|MultiSpace|rect_limits|limit_fn"
    r"|get_limits|_conv_limits|_automatically_extended|original_init|pydantic|_hook_|\._label\b"
)


def test_only_compat_uses_private_names():
    package = Path(rk.__file__).parent
    paths = [path for path in package.rglob("*.py") if PRIVATE_NAMES.search(path.read_text(encoding="utf-8"))]
    assert {path.parent for path in paths} == {package / "compat"}, paths


def test_read_parameter_value_clips_to_limits():
    param = zfit.Parameter("p", 0.5, 0, 1)
    for value in (0.25, -1.0, 2.0):
        param.assign(value)
        assert internals.read_parameter_value(param) == float(param.value()) == min(max(value, 0), 1)


def test_limit_function_survives_product_of_spaces():
    def is_above_diagonal(x):
        return x[:, 0] < x[:, 1]

    space = internals.create_functional_space(DALITZ.region, is_above_diagonal, ["a", "b"]) * zfit.Space("z", 0, 1)
    functions = {limit.obs: limit.function for limit in internals.iter_limits(space)}
    assert functions == {("x", "y"): is_above_diagonal, ("z",): None}


def test_zfit_raises_already_extended_error():
    with pytest.raises(internals.AlreadyExtendedPDFError):
        zfit.pdf.Uniform(0, 1, obs=UNIT_INTERVAL.space, extended=1).create_extended(2)


def test_functor_arguments_exclude_those_derived_from_yields():
    components = [zfit.pdf.Gauss(mean, 1, obs=UNIT_INTERVAL.space) for mean in (0, 1)]
    extended_components = [component.create_extended(5) for component in components]
    assert internals.get_functor_arguments(zfit.pdf.SumPDF(components, [0.3])) == {"extended": None, "fracs": [0.3]}
    assert internals.get_functor_arguments(zfit.pdf.SumPDF(extended_components)) == {}


def test_convolution_step_resolves_the_kernel():
    kernel = zfit.pdf.Gauss(0, 0.02, obs=zfit.Space("x", -0.1, 0.1))
    convolution = zfit.pdf.FFTConvPDFV1(zfit.pdf.Uniform(0, 1, obs=UNIT_INTERVAL.space), kernel, n=50)
    assert 0.2 / 50 / 3 < internals.get_convolution_step(convolution) <= 0.2 / 50


def test_deserialized_pdf_shares_parameters():
    width = zfit.Parameter("width", 0.3)
    pdf = zfit.pdf.Gauss(0.5, width, obs=UNIT_INTERVAL.space)
    restored = deserialize_zfit_pdf(serialize_zfit_pdf(pdf), [width])
    assert set(restored.get_params()) == {width}
    assert np.ravel(restored.pdf([0.2])) == pytest.approx(np.ravel(pdf.pdf([0.2])))
