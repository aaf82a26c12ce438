"""The PDFs that need no sample: uniform, from a formula, and as a product of other PDFs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf
import zfit
from zfit.interface import ZfitBinnedPDF, ZfitParameter, ZfitPDF

from ..compat.tracing import divide_rescaled
from ..formula import BoundFormula, Formula
from ..geometry.region import Region
from ..numerics.arrays import Columns
from ..numerics.functions import Clipped, Function, Product
from ..phase_spaces.base import CombinedPhaseSpace, PhaseSpace, as_phase_space
from .base import Density
from .composed_parameters import RangeYield, find_yield_pdfs
from .derived.conditional import ConditionalPDF, get_joint_pdf
from .derived.product import BlockDensity, JointProductPDF
from .model_tree import find_undescribed_obs, inherit_yield
from .parameters import get_shape_params
from .unnormalized.adaptive_quadrature import MIN_DENSITY, create_validated_density
from .unnormalized.base import FunctionDensity, UnnormalizedDensity
from .unnormalized.composite import ProductDensity, get_uniform_density

if TYPE_CHECKING:
    from ..annotations import Obs, Value, Yield


class UniformPDF(Density):
    """A constant density on a phase space.

    Args:
        obs: A phase space or a `zfit.Space`.

    Examples:
        >>> rk.UniformPDF(obs=line).pdf([0.5, 2.0]).numpy().round(9).tolist()
        [1.0, 0.0]
    """

    def __init__(
        self,
        *,
        obs: Obs,
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "UniformPDF",
        label: str | None = None,
    ) -> None:
        super().__init__(as_phase_space(obs), extended=extended, norm=norm, name=name, label=label)

    def get_state(self) -> dict[str, Any]:
        return {"obs": self.phase_space}

    def _build_density(self) -> UnnormalizedDensity:
        return get_uniform_density(self.region)

    def _build_numpy_function(self) -> Function:
        return Product(())


class FormulaPDF(Density):
    """A formula in ROOT's syntax, normalised on a phase space.

    Args:
        formula: An expression in the variables' and the parameters' names. It must not be negative in the region.
        obs: A phase space or a `zfit.Space`.
        params: Numbers or `zfit.Parameter`s by their names in the formula, or a list of parameters named as there.

    Raises:
        ValueError: If it is negative, or its integral cannot be trusted.

    Examples:
        >>> rk.FormulaPDF("1 + k * x", obs=line, params={"k": 2}).pdf([1.0]).numpy().round(9).tolist()
        [1.5]
    """

    def __init__(
        self,
        formula: str,
        *,
        obs: Obs,
        params: Mapping[str, Value] | Sequence[zfit.Parameter] | None = None,
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "FormulaPDF",
        label: str | None = None,
    ) -> None:
        phase_space = as_phase_space(obs)
        self._formula = Formula(formula)
        if not isinstance(params, Mapping):
            params = {param.name: param for param in params or ()}
        allowed_names = [*phase_space.obs, *params]
        self._formula.validate_variables(allowed_names)
        used_names = self._formula.get_variables(allowed_names)
        if invalid_names := [key for key in params if key in phase_space.obs or key not in used_names]:
            raise ValueError(
                f"The parameters {invalid_names} are not in the formula {formula!r}, or are named like a variable."
            )
        super().__init__(phase_space, params=params, extended=extended, norm=norm, name=name, label=label)

        # The formula is integrated only on the block of its own variables. A constant takes the first variable's.
        used_obs = [variable for variable in self.obs if variable in used_names] or self.obs[:1]
        evaluate = functools.partial(_evaluate_formula, self._formula, self.params)
        factors = [
            create_validated_density(evaluate, block, get_shape_params(self), f"the formula {formula!r}")
            if used_obs[0] in block.obs
            else get_uniform_density(block)
            for block in self.region.factorize([used_obs])
        ]
        self._product = ProductDensity(self.obs, factors)

    @property
    def formula(self) -> str:
        """The text of the formula."""
        return self._formula.text

    def get_state(self) -> dict[str, Any]:
        return {"formula": self.formula, "obs": self.phase_space, "params": dict(self.params)}

    def _build_density(self) -> UnnormalizedDensity:
        return self._product

    def _build_numpy_function(self) -> Function:
        param_values = {name: float(param.value()) for name, param in self.params.items()}
        return Clipped(BoundFormula(self._formula, param_values), MIN_DENSITY)


def _evaluate_formula(formula: Formula, params: Mapping[str, ZfitParameter], columns: Columns) -> tf.Tensor:
    return BoundFormula(formula, {name: param.value() for name, param in params.items()})(columns)


class FactorisedPDF(JointProductPDF):
    """The product of zfit PDFs, normalised on a phase space. It is uniform in variables that none of them has.

    It is conditional on each `given` variable of a factor, unless another factor describes that variable.

    Args:
        pdfs: PDFs in some or all of the variables. Their yields are ignored.
        obs: The phase space. Default: the product of the spaces of `pdfs`.

    Raises:
        ValueError: If it is negative, or its integral cannot be trusted.

    Examples:
        >>> rk.FactorisedPDF([pdf, zfit.pdf.Gauss(0, 1, obs=zfit.Space("y", -3, 3))]).obs
        ('x', 'y')
    """

    _kind_text = ""

    def __init__(
        self,
        pdfs: Sequence[ZfitPDF],
        *,
        obs: Obs | None = None,
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "FactorisedPDF",
        label: str | None = None,
    ) -> None:
        is_pdf_sequence = isinstance(pdfs, Sequence) and all(isinstance(pdf, ZfitPDF | ZfitBinnedPDF) for pdf in pdfs)
        if not is_pdf_sequence or not pdfs:
            raise TypeError(f"`pdfs` must be a sequence of one or more zfit PDFs, not {pdfs!r}.")
        pdfs = [pdf.to_unbinned() if isinstance(pdf, ZfitBinnedPDF) else pdf for pdf in pdfs]
        phase_space = CombinedPhaseSpace(*map(get_obs, pdfs)) if obs is None else as_phase_space(obs)
        for pdf in pdfs:
            if not set(pdf.obs) <= set(phase_space.obs):
                raise ValueError(f"{pdf.name} has the variables {pdf.obs}, but the phase space only {phase_space.obs}.")
        self._conditional_obs = find_undescribed_obs(pdfs, phase_space.obs, is_product=True)
        super().__init__(pdfs, obs=phase_space, extended=extended, norm=norm, name=name, label=label)

    def _create_expected_yield(self) -> ZfitParameter | None:
        match self.pdfs:
            case [Density() as parent]:
                return parent.evaluator.get_expected_yield_within(self.evaluator.norm_region.select_axes(parent.obs))
        return None

    def _create_block_density(self, block: Region) -> BlockDensity:
        pdfs = self._get_block_pdfs(block.obs)
        conditional_obs = [name for name in self._conditional_obs if name in block.obs]
        if not conditional_obs or _is_normalized_per_event(pdfs, block):
            return super()._create_block_density(block)
        space = PhaseSpace(block)
        product = JointProductPDF([get_joint_pdf(pdf, conditional_obs) for pdf in pdfs], obs=space)
        return normalize_per_event(product, conditional_obs, space, name=self.name)

    def _build_density(self) -> UnnormalizedDensity:
        if not self._conditional_obs:
            return super()._build_density()
        factors = [
            _normalize_density(factor, self.region) if set(factor.obs).isdisjoint(self._conditional_obs) else factor
            for factor in self._get_active_factors()
        ]
        return ProductDensity(self.obs, factors)

    def _build_numpy_function(self) -> Function | None:
        return None if self._conditional_obs else super()._build_numpy_function()


def normalize_per_event(pdf: Density, conditional_obs: Sequence[str], space: PhaseSpace, **options: Any) -> Density:
    """Return `pdf` on `space`, normalized at each value of `conditional_obs`."""
    uniform = UniformPDF(obs=pdf.phase_space)
    # The first factor is integrated once for each event, and the second at each step of a fit.
    first, second = (uniform, pdf) if pdf.evaluator.has_shape_params else (pdf, uniform)
    return ConditionalPDF(first, second, conditional_obs, obs=space, **options)


def _is_normalized_per_event(pdfs: Sequence[ZfitPDF], block: Region) -> bool:
    """Return whether `pdfs` is a single conditional PDF whose own range is `block`."""
    if len(pdfs) > 1 or isinstance(pdfs[0], zfit.pdf.ProductPDF) or set(pdfs[0].obs) != set(block.obs):
        return False
    return as_phase_space(get_obs(pdfs[0])).region.select_axes(block.obs) == block


def _normalize_density(density: UnnormalizedDensity, region: Region) -> UnnormalizedDensity:
    """Return `density` divided by its integral over its own variables of `region`."""

    def evaluate(columns: Columns) -> tf.Tensor:
        return divide_rescaled(density(columns), density.integrate(region.select_axes(density.obs)))

    return FunctionDensity(evaluate, density.mesh, density.is_constant)


def restrict(
    pdf: ZfitPDF,
    phase_space: Obs,
    *,
    extended: Yield = None,
    norm: Obs | None = None,
    name: str | None = None,
    label: str | None = None,
) -> FactorisedPDF:
    """Any zfit PDF, set to zero outside a phase space and normalised on it. A conditional PDF stays conditional.

    Args:
        pdf: A PDF in some or all of the variables.
        phase_space: A phase space or a `zfit.Space`.
        extended: Default: any yield of `pdf`, which then counts the events in `phase_space`; of one that contains an
            `expected_yield`, the part in `phase_space`. False drops it.
        norm, name, label: As in zfit.

    Returns:
        A density with the PDF's parameters.

    Raises:
        ValueError: If it is negative, or its integral cannot be trusted.

    Examples:
        >>> rk.restrict(zfit.pdf.Gauss(0.8, 0.05, obs=zfit.Space("m2ab", 0, 4)), dalitz).obs
        ('m2ab', 'm2bc')
    """
    if not isinstance(pdf, ZfitPDF | ZfitBinnedPDF):
        raise TypeError(f"Expected a zfit PDF, not {pdf!r}.")
    extended = inherit_yield(pdf, extended)
    if isinstance(pdf, Density) and extended is pdf.get_yield() and find_yield_pdfs(extended):
        limits = as_phase_space(phase_space).region & as_phase_space(phase_space if norm is None else norm).region
        extended = RangeYield(pdf, PhaseSpace(limits.select_axes(pdf.obs)))
    name = name or f"{pdf.name}_restricted"
    label = label or pdf.label
    return FactorisedPDF([pdf], obs=phase_space, extended=extended, norm=norm, name=name, label=label)


def restrict_to_phase_space(pdf: ZfitPDF, phase_space: PhaseSpace) -> Density:
    """Return `pdf` itself if it is a `Density` on exactly `phase_space`, and otherwise its unextended restriction."""
    if isinstance(pdf, Density) and pdf.phase_space == phase_space:
        return pdf
    return restrict(pdf, phase_space, extended=False)


def get_obs(pdf: ZfitPDF) -> Obs:
    """Return the phase space of a `Density`, or the `zfit.Space` of any other PDF."""
    return pdf.phase_space if isinstance(pdf, Density) else pdf.space


def as_density(pdf: ZfitPDF) -> Density:
    """Return `pdf` itself if it is a `Density`, and otherwise its restriction to its own space."""
    if not isinstance(pdf, ZfitPDF):
        raise TypeError(f"Expected an unbinned zfit PDF, not {pdf!r}.")
    return pdf if isinstance(pdf, Density) else restrict(pdf, pdf.space)
