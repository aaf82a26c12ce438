"""A coherent sum times other densities: the form in which a PDF presents itself to the fast paths."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from zfit.interface import ZfitParameter, ZfitPDF

from ...compat.graphs import is_any_tape_open
from ...compat.parameters import read_complex_value
from ...geometry.region import Region
from ...geometry.traits import MirrorSymmetry
from ...integration.mesh import Mesh
from ...numerics.arrays import Columns
from ...utils.cache import LRUCache
from ..base import Density
from ..parameters import can_change
from .amplitudes import AmplitudeSet
from .density import CoherentDensity
from .quadrature import CoherentQuadrature, Nodes

type Coupling = complex | ZfitParameter


class CoherentProduct:
    """`|sum_k couplings[k] * amplitudes[k]|^2` times the unnormalized `factors`, on `region`."""

    def __init__(
        self,
        amplitudes: AmplitudeSet,
        couplings: Sequence[Coupling],
        region: Region,
        factors: Sequence[Density] = (),
        start: Mesh | None = None,
    ) -> None:
        self.amplitudes = amplitudes
        self.couplings = couplings
        self.region = region
        self.factors = tuple(factors)
        self.quadrature = CoherentQuadrature(amplitudes, self.factors, region, start)
        self._points: tuple[Columns, np.ndarray] | None = None
        self._cache = LRUCache(1)

    def multiply(self, factors: Sequence[Density], region: Region) -> CoherentProduct:
        """Return the product with further `factors`, on another `region`."""
        if not factors and region == self.region:
            return self
        start = None
        if set(region.obs) == set(self.region.obs) and region.clip_to_bounds(self.region.bounds) == region:
            start = self.quadrature.mesh.select_axes(region.obs).clip_to_region(region)
        return CoherentProduct(self.amplitudes, self.couplings, region, [*self.factors, *factors], start)

    def with_points(self, columns: Columns, volumes: np.ndarray) -> CoherentProduct:
        """Return the product whose integral over its whole region is the sum over these points."""
        clone = copy.copy(self)
        clone._points = (columns, volumes)
        clone._cache = LRUCache(1)
        return clone

    def get_nodes(self, region: Region) -> Nodes:
        """Return the nodes that integrate over `region` at the current parameter values."""
        points = self._points
        if points is None or region != self.region:
            return self.quadrature.get_nodes(region)
        return self._cache.get_or_compute("nodes", lambda: Nodes(self.amplitudes, *points))

    def read_couplings(self) -> tf.Tensor:
        """Return the current couplings as a complex vector."""
        if tf.executing_eagerly() and not is_any_tape_open():
            return tf.constant([read_complex_value(coupling) for coupling in self.couplings], tf.complex128)
        values = [
            coupling.value() if isinstance(coupling, ZfitParameter) else np.complex128(coupling)
            for coupling in self.couplings
        ]
        return tf.stack([tf.cast(tf.reshape(value, []), tf.complex128) for value in values])

    def build_density(self, selection: np.ndarray | None = None) -> CoherentDensity:
        """Return the density with the active factors. `selection` multiplies the couplings."""
        factors = [factor.evaluator.get_active_density() for factor in self.factors]
        has_params = any(self.amplitudes.params) or any(map(can_change, self.couplings))
        is_constant = not has_params and all(factor.is_constant for factor in factors)
        get_couplings = self.read_couplings if selection is None else lambda: self.read_couplings() * (selection + 0j)
        return CoherentDensity(self.region.obs, self.amplitudes, get_couplings, factors, self.quadrature, is_constant)


def get_coherent_product(pdf: object) -> CoherentProduct | None:
    """Return the product whose values are the unnormalized ones of `pdf`, or None if there is none."""
    product = getattr(pdf, "coherent_product", None)
    if product is None:
        return None
    for mirror in product.region.get_traits(MirrorSymmetry):  # the PDF would be the mean of the product and its image
        factors = [factor for factor in product.factors if set(factor.obs) & set(mirror.obs)]
        if mirror not in product.amplitudes.mirrors or any(mirror not in factor.region.traits for factor in factors):
            return None
    return product


def multiply_coherent_factors(pdfs: Sequence[ZfitPDF], region: Region) -> CoherentProduct | None:
    """Return the product of `pdfs` on `region`, if all are joint densities on it and exactly one is coherent."""
    densities = [pdf for pdf in pdfs if isinstance(pdf, Density) and not pdf.evaluator.conditional_obs]
    if len(densities) < len(pdfs) or any(region & density.region != region for density in densities):
        return None
    products = [product for density in densities if (product := get_coherent_product(density))]
    if len(products) != 1:
        return None
    return products[0].multiply([density for density in densities if not get_coherent_product(density)], region)
