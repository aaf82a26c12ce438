"""The product of zfit PDFs as a joint density of all their variables."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import zfit
from zfit.interface import ZfitPDF

from ...compat.spaces import to_region
from ...geometry.region import Region
from ...integration.mesh import Mesh
from ...numerics.arrays import Columns, as_tensors, get_first_column
from ...numerics.functions import Clipped, Function, PiecewiseChebyshev, Product
from ...phase_spaces.base import PhaseSpace
from ..base import Density
from ..coherent.product import CoherentProduct, multiply_coherent_factors
from ..model_tree import get_children, get_conditional_obs, get_product_factors
from ..overrides import has_override
from ..parameters import get_shape_params
from ..unnormalized.adaptive_quadrature import MIN_DENSITY, create_validated_density
from ..unnormalized.base import FunctionDensity, UnnormalizedDensity
from ..unnormalized.composite import ProductDensity, get_uniform_density
from ..unnormalized.extension import StepDensity

type BlockDensity = UnnormalizedDensity | Density | CoherentProduct

# A factor is evaluated unnormalized only if its scale lies between this value and its inverse.
_MAX_UNNORMALIZED_SCALE = 1e50
# In fewer variables a mesh can afford to follow a map's kinks. Its panels are measured in units of the range.
_MAP_DIMENSIONS = 3
_MIN_MAP_PANEL_WIDTH = 1 / 250
_SCALE_NODE_COUNT = 10_000
# The assumed change of an exponential's slope in a fit, in decay lengths across its range.
_SLOPE_MARGIN = 20


class JointProductPDF(Density):
    """The product of `pdfs`, normalized over all of `obs`, even if a factor is conditional."""

    _kind_text = "a product"

    efficiency: Density | None = None
    """The factor that is an efficiency, if the product is the result of `apply`."""

    def __init__(self, pdfs: Sequence[ZfitPDF], *, obs: PhaseSpace, name: str = "Product", **options: Any) -> None:
        super().__init__(obs, children=pdfs, name=name, **options)
        blocks = self.region.factorize(pdf.obs for pdf in pdfs)
        self._block_densities = [self._create_block_density(block) for block in blocks]
        self.coherent_blocks = [block for block in self._block_densities if isinstance(block, CoherentProduct)]
        self.coherent_product = self.coherent_blocks[0] if len(blocks) == len(self.coherent_blocks) == 1 else None

    @property
    def pdfs(self) -> tuple[ZfitPDF, ...]:
        """The factors."""
        return self.evaluator.children

    def get_state(self) -> dict[str, Any]:
        return {"pdfs": self.pdfs, "obs": self.phase_space}

    def _get_block_pdfs(self, block_obs: Sequence[str]) -> list[ZfitPDF]:
        return [pdf for pdf in self.pdfs if pdf.obs[0] in block_obs]

    def _create_block_density(self, block: Region) -> BlockDensity:
        """Return the product on `block`. A single `Density` that covers it is reused, for its fast integrals."""
        pdfs = self._get_block_pdfs(block.obs)
        if not pdfs:
            return get_uniform_density(block)
        if product := multiply_coherent_factors([leaf for pdf in pdfs for leaf in get_product_factors(pdf)], block):
            return product
        factors = _collect_factors(pdfs)
        match pdfs:
            case [Density() as density] if density.obs == block.obs and _can_use_directly(factors[0], block):
                return density
        description = " times ".join(f"the PDF {pdf.name!r}" for pdf in pdfs)
        evaluate = functools.partial(_evaluate_product, factors)
        smooth_part_mesh = self._build_smooth_part_mesh(pdfs, block)
        return create_validated_density(
            evaluate, block, get_shape_params(*pdfs), description, lambda: _list_meshes(pdfs), smooth_part_mesh
        )

    def _build_smooth_part_mesh(self, pdfs: Sequence[ZfitPDF], block: Region) -> Mesh | None:
        """Return a mesh for those of `pdfs` that are no maps in three variables, or None unless some are."""
        others = [pdf for pdf in pdfs if not _is_coarse_map(pdf)]
        if len(block.axes) != _MAP_DIMENSIONS or not 0 < len(others) < len(pdfs):
            return None
        if {name for pdf in others for name in pdf.obs} != set(block.obs):
            return None
        return JointProductPDF(others, obs=PhaseSpace(block)).evaluator.get_active_density().mesh

    def _get_active_factors(self) -> list[UnnormalizedDensity]:
        """Return the density of each block at the current parameter values."""
        factors = []
        for density in self._block_densities:
            if isinstance(density, Density):
                factors.append(density.evaluator.get_active_density())
            elif isinstance(density, CoherentProduct):
                factors.append(density.build_density())
            elif has_override(*self._get_block_pdfs(density.obs)):
                factors.append(density.as_non_constant())
            else:
                factors.append(density)
        return factors

    def _build_density(self) -> UnnormalizedDensity:
        if self.coherent_product:
            return self.coherent_product.build_density()
        return ProductDensity(self.obs, self._get_active_factors())

    def iter_amplitude_densities(self) -> Iterator[tuple[str, UnnormalizedDensity]]:
        """Yield the name of each amplitude of a `CoherentSum` in it, and the product with that amplitude alone."""
        factors = self._get_active_factors()
        for block_index, block in enumerate(self._block_densities):
            if not isinstance(block, CoherentProduct):
                continue
            for name, selection in zip(block.amplitudes.names, np.eye(len(block.amplitudes)), strict=True):
                selected = [*factors[:block_index], block.build_density(selection), *factors[block_index + 1 :]]
                yield name, ProductDensity(self.obs, selected) if len(selected) > 1 else selected[0]

    def _build_numpy_function(self) -> Function | None:
        functions = []
        for factor in _collect_factors(self.pdfs):
            function = self._build_factor_function(factor)
            if function is None:
                return None
            functions.append(function)
        return Clipped(Product(tuple(functions)), MIN_DENSITY)

    def _build_factor_function(self, factor: _Factor) -> Function | None:
        """Return the NumPy function of `factor`. A foreign PDF has one only in one variable, as an approximation."""
        pdf = factor.pdf
        if _can_use_directly(factor, self.region.select_axes(pdf.obs)):
            return pdf.evaluator.get_numpy_function()
        if len(pdf.obs) > 1:
            return None

        def evaluate(columns: Columns) -> np.ndarray:
            return np.asarray(_evaluate_product([factor], as_tensors(columns)))

        (name,) = pdf.obs
        return PiecewiseChebyshev.approximate(evaluate, name, self.evaluator.get_active_density().mesh.edges[name])


class _Factor(NamedTuple):
    """One PDF of a product, and whether it must be evaluated with its normalization."""

    pdf: ZfitPDF
    needs_normalization: bool


def _is_coarse_map(pdf: ZfitPDF) -> bool:
    """Return whether `pdf` interpolates a table, and has no structure that could lie between the nodes of a mesh."""
    if not isinstance(pdf, Density) or pdf.evaluator.has_shape_params or pdf.n_obs != _MAP_DIMENSIONS:
        return False
    density = pdf.evaluator.get_active_density()
    if isinstance(getattr(density, "base", density), StepDensity):  # only panels that end at the steps converge
        return False
    mesh = density.mesh
    min_width = min(np.diff(edges).min() / np.ptp(edges) for edges in mesh.edges.values())
    return mesh.order < Mesh.order and not mesh.ridge_edges and min_width > _MIN_MAP_PANEL_WIDTH


def _collect_factors(pdfs: Sequence[ZfitPDF]) -> list[_Factor]:
    """Return the factors of the product of `pdfs`, with zfit's own products flattened."""
    return [_Factor(leaf, _needs_normalization(leaf)) for pdf in pdfs for leaf in get_product_factors(pdf)]


def _needs_normalization(pdf: ZfitPDF) -> bool:
    """Return whether the cheaper unnormalized values of `pdf` have another shape, or may exceed the float64 range."""
    if isinstance(pdf, Density):
        density = pdf.evaluator.get_active_density()
        if _is_coarse_map(pdf):  # its own mesh has millions of nodes
            density = FunctionDensity(density, density.mesh.coarsen_to(_SCALE_NODE_COUNT), is_constant=True)
        integral = float(density.integrate(pdf.region))
        return not 1 / _MAX_UNNORMALIZED_SCALE < integral < _MAX_UNNORMALIZED_SCALE
    if isinstance(pdf, zfit.pdf.Exponential):  # it measures x from the center of its range only when normalized
        (axis,) = to_region(pdf.norm).axes
        max_slope = abs(float(pdf.params["lambda"].value())) + _SLOPE_MARGIN / axis.length
        max_exponent = max_slope * max(abs(axis.lower), abs(axis.upper))
        return max_exponent > math.log(_MAX_UNNORMALIZED_SCALE)
    return bool(get_conditional_obs(pdf))


def _can_use_directly(factor: _Factor, region: Region) -> bool:
    """Return whether `factor` is a `Density` whose unnormalized density is valid on all of `region`."""
    pdf = factor.pdf
    return isinstance(pdf, Density) and not factor.needs_normalization and region & pdf.region == region


def _list_meshes(pdfs: Sequence[ZfitPDF]) -> list[Mesh]:
    """Return the meshes of the outermost densities among `pdfs` and their descendants."""
    meshes = []
    for pdf in pdfs:
        meshes += (
            [pdf.evaluator.get_active_density().mesh] if isinstance(pdf, Density) else _list_meshes(get_children(pdf))
        )
    return meshes


def _evaluate_product(factors: Sequence[_Factor], columns: Columns) -> tf.Tensor:
    values = []
    for pdf, needs_normalization in factors:
        points = tf.stack([columns[name] for name in pdf.obs], axis=1)
        data = zfit.Data(points, obs=pdf.obs, guarantee_limits=True)
        values.append(tf.reshape(pdf.pdf(data, norm=None if needs_normalization else False), [-1]))
    return functools.reduce(operator.mul, values, tf.ones_like(get_first_column(columns)))
