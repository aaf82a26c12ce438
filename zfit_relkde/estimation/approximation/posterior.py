"""Random models whose fits to bootstrap samples are draws from the posterior of a model average.

With the information I and the prior precision P, the fit to a bootstrap sample has the covariance H^-1 I H^-1, where
H = I + P. A prior mean that is drawn from the prior adds H^-1 P H^-1, which is the expected squared smoothing bias. The
sum is the posterior covariance H^-1.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .basis_functions import BasisFunction, Term
from .candidate_models import CandidateModel, SparseBasisModel
from .model import ApproximationModel

_MIN_COMMON_WEIGHT = 0.6
_SHIFT_IN_WIDTHS = 0.4
# The prior was fitted too. The n = 2 or so terms that it shrinks by half determine its log variance to sqrt(2 / n).
_LOG_VARIANCE_STD = 1.0
# A term's prior mean is taken from a table of normal variates, at a hash of its orders. Both numbers are prime.
_VARIATE_COUNT = 10_007
_HASH_BASE = 101


def draw_posterior_model(
    model: ApproximationModel, seed: int, peers: Sequence[ApproximationModel] = ()
) -> ApproximationModel:
    """Return one candidate of `model`, drawn with the probability of its weight, and with a random prior mean.

    For equal `seed`, similar models get similar draws. So the smoothing errors of two maps cancel in their ratio.
    `peers` are the models of the other maps that are drawn with this `seed`.
    """
    candidate = _draw_candidate(model, peers, seed)
    if isinstance(candidate, SparseBasisModel):
        candidate = _add_shape_terms(candidate, model)
    orders = np.array(getattr(candidate, "orders", [range(len(candidate.coefficients))]))
    indices = _HASH_BASE ** np.arange(len(orders)) @ orders % _VARIATE_COUNT
    rng = np.random.default_rng(seed)
    variances = np.array(candidate.prior_variances) * rng.lognormal(0, _LOG_VARIANCE_STD)
    means = np.sqrt(variances) * rng.standard_normal(_VARIATE_COUNT)[indices]
    drawn = replace(candidate, weight=1.0, prior_variances=tuple(variances.tolist()), prior_means=tuple(means.tolist()))
    return replace(model, candidates=(drawn,))


def _draw_candidate(model: ApproximationModel, peers: Sequence[ApproximationModel], seed: int) -> CandidateModel:
    """Return a draw by the Gumbel-max method, with variates that depend only on `seed` and each candidate's kind."""
    candidates = _index_by_kind(model)
    weights = {kind: candidate.weight for kind, candidate in candidates.items()}
    # Weights that differ by d would give two maps different candidates in a fraction d of the draws. That adds a
    # variance of order d to their ratio, whose error is of order d^2. So similar models use their common weights.
    common_weights = weights
    for peer in map(_index_by_kind, peers):
        common_weights = {
            kind: min(weight, peer[kind].weight) for kind, weight in common_weights.items() if kind in peer
        }
    if sum(common_weights.values()) > _MIN_COMMON_WEIGHT:
        weights = common_weights

    def draw_score(kind: str) -> float:
        return np.log(weights[kind]) + np.random.default_rng([seed, zlib.crc32(kind.encode())]).gumbel()

    return candidates[max(weights, key=draw_score)]


def _index_by_kind(model: ApproximationModel) -> dict[str, CandidateModel]:
    """Return the candidates by a name that consists of their class, their link, and a count of those."""
    counts: Counter[str] = Counter()
    candidates = {}
    for candidate in model.candidates:
        name = f"{type(candidate).__name__} {candidate.link}"
        counts[name] += 1
        candidates[f"{name} {counts[name]}"] = candidate
    return candidates


def _add_shape_terms(candidate: SparseBasisModel, model: ApproximationModel) -> SparseBasisModel:
    """Return `candidate` with terms that free the locations, widths and directions of its functions, to first order."""
    terms: list[Term] = []
    variances = []
    for term, variance in zip(candidate.terms, candidate.prior_variances, strict=True):
        for index, function in enumerate(term):
            variants = [(*term[:index], variant, *term[index + 1 :]) for variant in _list_shape_variants(function)]
            if function.coordinate >= len(model.axes):
                # A rotation is a shift that grows along an axis.
                axis_index = model.linear_coordinates[function.coordinate - len(model.axes)].axes[0]
                variants += [(*variant, BasisFunction(axis_index, "polynomial", 1.0)) for variant in variants]
            terms += variants
            variances += [variance] * len(variants)
    return replace(
        candidate,
        terms=(*candidate.terms, *terms),
        prior_variances=(*candidate.prior_variances, *variances),
        coefficients=(*candidate.coefficients, *[0.0] * len(terms)),
    )


def _list_shape_variants(function: BasisFunction) -> list[BasisFunction]:
    """Return functions that, together with `function`, span its derivatives in its location and its width."""
    if not function.is_localized:
        return []
    shift = _SHIFT_IN_WIDTHS * function.width
    if function.kind == "edge":
        return [function._replace(width=function.width + shift)]
    # The derivative of a peak or a step in its width resembles the second derivative in its location.
    return [function._replace(location=function.location + sign * shift) for sign in (-1, 1)]
