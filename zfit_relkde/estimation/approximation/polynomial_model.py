"""An approximation of fixed structure: a polynomial of a given total degree."""

from __future__ import annotations

from ...geometry.region import Region
from ...utils.validation import validate_integer
from .basis_functions import Term, list_global_functions
from .candidate_models import SparseBasisModel
from .cells import get_default_cell_count
from .model import ApproximationModel
from .regression import MAX_PRIOR_VARIANCE

_MAX_DEGREE = 20
_MAX_TERM_COUNT = 500
_MAX_CELL_COUNT = 50_000


def build_polynomial_model(region: Region, degree: int) -> ApproximationModel:
    """Return the model of all terms up to a total `degree`, with free coefficients. Periodic axes get harmonics."""
    degree = validate_integer(degree, "degree", 0, _MAX_DEGREE)
    terms = _list_terms(region, degree)
    polynomial = SparseBasisModel(
        weight=1.0,
        link="sum",
        prior_variances=(MAX_PRIOR_VARIANCE,) * len(terms),
        coefficients=(0.0,) * len(terms),
        terms=tuple(terms),
    )
    dimensions = len(region.axes)
    cell_count = min(get_default_cell_count(dimensions), int(_MAX_CELL_COUNT ** (1 / dimensions)))
    return ApproximationModel(region.axes, (), (polynomial,), cells_per_axis=(cell_count,) * dimensions)


def _list_terms(region: Region, degree: int) -> list[Term]:
    terms: list[Term] = [()]
    for axis_index, axis in enumerate(region.axes):
        functions = list_global_functions(axis_index, axis.periodic, degree)
        products = [(*term, function) for term in terms for function in functions]
        terms += [term for term in products if sum(function.location for function in term) <= degree]
        if len(terms) > _MAX_TERM_COUNT:
            raise ValueError(f"`degree` {degree} in {region.obs} gives over {_MAX_TERM_COUNT} terms.")
    return terms
