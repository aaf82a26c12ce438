"""Matching-pursuit screening: proposing the terms that correlate best with the residuals of a fit.

A term of quality q (its product with the score) and sparsity s (its squared norm under the information) raises the
log-likelihood by about q^2 / (2 s). Its gain is that minus its penalty.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..estimation.approximation.basis_functions import BasisFunction, BasisKind, Term
from ..estimation.approximation.coordinates import CoordinateSystem
from ..estimation.approximation.regression import RegressionFit
from .config import SelectionConfig, get_for_dimensions
from .dictionary import BasisDictionary, WidthLimits
from .term_prior import TermPrior

_GLOBAL_FUNCTIONS_IN_PAIRS = 4  # for each axis


class TermScreener:
    """Proposes terms in the coordinates of `system`, within one of `width_limits` for each coordinate."""

    def __init__(self, system: CoordinateSystem, width_limits: Sequence[WidthLimits], config: SelectionConfig) -> None:
        self.system = system
        self.prior = TermPrior(system.dimensions, config)
        self._config = config
        self._width_limits = width_limits
        if system.cell_count < config.small_problem_cell_count:
            spacing = config.small_problem_dictionary_spacing
            self._shortlist_size = config.small_problem_shortlist_size
        else:
            spacing = get_for_dimensions(config.dictionary_spacing, system.dimensions)
            self._shortlist_size = config.shortlist_size
        self._dictionaries = [
            BasisDictionary.from_coordinate(index, coordinate, width_limits[index], spacing, self.prior)
            for index, coordinate in enumerate(system.coordinates)
        ]
        affordable_row_count = int(config.max_product_count ** (1 / system.dimensions))
        self._rows_in_products = min(config.max_functions_in_products, affordable_row_count)
        self.simplest_terms = self._list_simplest_terms()

    def _list_simplest_terms(self) -> list[Term]:
        """Return the polynomials and harmonics in one or two axes that have the lowest penalties."""
        functions_by_axis = [
            [function for function in dictionary.functions if not function.is_localized]
            for dictionary in self._dictionaries[: self.system.dimensions]
        ]
        terms: list[Term] = [(function,) for functions in functions_by_axis for function in functions]
        for first, second in itertools.combinations(functions_by_axis, 2):
            terms += itertools.product(first[:_GLOBAL_FUNCTIONS_IN_PAIRS], second[:_GLOBAL_FUNCTIONS_IN_PAIRS])
        return sorted(terms, key=self.prior.compute_term_penalty)[: self._config.simplest_term_count]

    def list_neighbors(self, terms: Sequence[Term], step: float) -> list[Term]:
        """Return each of `terms` with one basis function varied by `step` widths, or dropped."""
        neighbors: list[Term] = []
        for term in terms:
            for index, function in enumerate(term):
                before, after = term[:index], term[index + 1 :]
                variants = filter(self._width_limits[function.coordinate].is_allowed, _vary_function(function, step))
                neighbors += [(*before, variant, *after) for variant in variants]
                neighbors.append((*before, *after))
        return neighbors

    def find_replacements(self, fit: RegressionFit, design_values: np.ndarray, steps_only: bool) -> list[Term]:
        """Return the best single functions to add to the active terms, and to replace each of them with.

        The gains allow for refitting all active terms, whose values are `design_values[term, cell]`.
        """
        kinds: tuple[BasisKind, ...] = ("step",) if steps_only else ("step", "peak")
        covariance = np.linalg.inv(fit.hessian)
        replacements: list[Term] = []
        for index, dictionary in enumerate(self._dictionaries):
            gains = self._compute_replacement_gains(index, fit, design_values, covariance)
            for kind in kinds:
                rows = dictionary.find_rows(kind)
                if len(rows):
                    replacements += [(dictionary.get_function(row),) for row in rows[gains[:, rows].argmax(axis=1)]]
        return replacements

    def _compute_replacement_gains(
        self, coordinate_index: int, fit: RegressionFit, design_values: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """Return the gain of each dictionary row after the removal of each active term, as (terms, rows).

        Term 0 is the constant, which is never removed.
        """
        coordinate = self.system.coordinates[coordinate_index]
        dictionary = self._dictionaries[coordinate_index]
        cell_values = (fit.score, *(design_values * fit.information))
        marginals = np.array([coordinate.compute_marginal(values) for values in cell_values])
        products = (marginals.astype(np.float32) @ dictionary.values.T).astype(np.float64)
        quality, overlaps = products[0], products[1:]

        squared_norms = dictionary.squared_values @ marginals[1].astype(np.float32)
        projections = covariance @ overlaps
        sparsity = np.maximum(squared_norms - np.sum(projections * overlaps, axis=0), 1e-5 * squared_norms + 0.01)

        projections[0] = 0
        variances = covariance.diagonal()
        quality = quality + projections * (fit.coefficients / variances)[:, None]
        sparsity = sparsity + projections**2 / variances[:, None]
        return quality**2 / (2 * sparsity) - dictionary.penalties

    def build_shortlist(self, fit: RegressionFit) -> list[Term]:
        """Return the products of dictionary functions with the highest gains, omitting strongly correlated ones."""
        ranked_rows = self._rank_products(fit)
        unit_vectors = [self._compute_unit_vectors(index, rows, fit) for index, rows in enumerate(ranked_rows.T)]
        shortlist: list[Term] = []
        is_eligible = np.ones(len(ranked_rows), bool)
        while is_eligible.any() and len(shortlist) < self._shortlist_size:
            best = int(is_eligible.argmax())
            pairs = zip(self._dictionaries, ranked_rows[best], strict=True)
            shortlist.append(tuple(dictionary.get_function(row) for dictionary, row in pairs if row))
            correlations = np.prod([(vectors @ vectors[index[best]])[index] for vectors, index in unit_vectors], axis=0)
            is_eligible &= np.abs(correlations) < self._config.shortlist_max_correlation
            is_eligible[best] = False
        return shortlist

    def _rank_products(self, fit: RegressionFit) -> np.ndarray:
        """Return the best terms of all scans by descending gain, as dictionary rows of shape (terms, coordinates)."""
        single_coordinates = [(index,) for index in range(len(self._dictionaries))]
        frames = [frame for frame in self.system.frames if len(frame) > 1]
        gains, rows = zip(*(self._scan_frame(frame, fit) for frame in [*single_coordinates, *frames]), strict=True)
        return np.vstack(rows)[np.argsort(-np.concatenate(gains), kind="stable")]

    def _scan_frame(self, frame: tuple[int, ...], fit: RegressionFit) -> tuple[np.ndarray, np.ndarray]:
        """Return the gains and dictionary rows of the best products in `frame`. The sums factorize by coordinate."""
        coordinates = [self.system.coordinates[index] for index in frame]
        shape = [len(coordinate.values) for coordinate in coordinates]
        flat_indices = np.ravel_multi_index([coordinate.index for coordinate in coordinates], shape)

        def sum_in_frame(cell_values: np.ndarray) -> np.ndarray:
            return np.bincount(flat_indices, cell_values, math.prod(shape)).reshape(shape).astype(np.float32)

        quality = sum_in_frame(fit.score)
        sparsity = sum_in_frame(fit.information + 1e-12)
        penalties = np.zeros((), np.float32)
        scanned_rows = slice(self._rows_in_products if len(frame) > 1 else None)
        for index in frame:
            dictionary = self._dictionaries[index]
            quality = np.tensordot(quality, dictionary.values[scanned_rows], (0, 1))
            sparsity = np.tensordot(sparsity, dictionary.squared_values[scanned_rows], (0, 1))
            penalties = np.add.outer(penalties, dictionary.penalties[scanned_rows])
        gains = (quality**2 / (2 * sparsity + np.float32(0.02)) - penalties).ravel()

        term_count = min(self._config.terms_per_scan * len(frame), len(gains))
        best = np.sort(np.argpartition(gains, -term_count)[-term_count:])
        rows = np.zeros((term_count, len(self._dictionaries)), int)
        rows[:, frame] = np.column_stack(np.unravel_index(best, penalties.shape))
        return gains[best], rows

    def _compute_unit_vectors(
        self, coordinate_index: int, rows: np.ndarray, fit: RegressionFit
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct dictionary `rows`, normalized under the information, and each row's index among them."""
        distinct_rows, indices = np.unique(rows, return_inverse=True)
        metric = np.sqrt(self.system.coordinates[coordinate_index].compute_marginal(fit.information))
        vectors = self._dictionaries[coordinate_index].values[distinct_rows] * (metric / metric.max()).astype(
            np.float32
        )
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20), indices


def _vary_function(function: BasisFunction, step: float) -> list[BasisFunction]:
    """Return functions of the same kind with the adjacent degrees, or resized and shifted by `step` widths."""
    location, width = function.location, function.width
    if not function.is_localized:
        return [function._replace(location=degree) for degree in (location - 1, location + 1) if degree > 0]
    resized = [function._replace(width=width * math.exp(sign * step / 2)) for sign in (1, -1)]
    if function.kind == "edge":
        return resized
    return resized + [function._replace(location=location + sign * step * width) for sign in (1, -1)]
