"""A density that is defined by its values on a grid."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from zfit.interface import ZfitBinnedPDF, ZfitPDF

from ..data.readers.histograms import HistogramData
from ..estimation.grids import build_user_grid
from ..estimation.tabulated.bin_means import EmptyBinPolicy
from ..estimation.tabulated.bin_shifts import SHIFT_STEP, get_strides, iter_shifted_bins
from ..estimation.tabulated.histogram_interpolation import Interpolation
from ..estimation.tabulated.node_values import EfficiencyReplicaInterpolator, MeasuredHistogram, NodeValues
from ..geometry.traits import MirrorSymmetry
from ..numerics.arrays import RandomGenerator
from ..numerics.functions import Function, Product
from ..phase_spaces.base import CombinedPhaseSpace, OneDimPhaseSpace, PhaseSpace, as_phase_space
from ..utils.diagnostics import suppress_warnings
from .base import Density
from .building_blocks import get_obs, restrict_to_phase_space
from .overrides import DensityFactory, override_templates
from .resampling import ReplicaSequence, Resampler, ResamplingScheme
from .tabulation import build_resolving_grid, tabulate_density
from .unnormalized.base import UnnormalizedDensity
from .unnormalized.grid import create_node_values_density

if TYPE_CHECKING:
    from typing import Unpack

    from ..annotations import Histogram, Obs, PDFOptions, PerVariable, Yield


_DEFAULT_REPLICA_COUNT = 200


class GridPDF(Density):
    """Interpolates a table of values at evenly spaced nodes, both limits included.

    Args:
        values: One axis for each variable. Nodes just outside the region need values too.
        obs: A phase space or a `zfit.Space`.
        interpolation: "linear"; "cubic", for a spline with two continuous derivatives; or "nearest".

    Examples:
        >>> rk.GridPDF([1, 3], obs=line).pdf([0.25]).numpy().round(9).tolist()
        [0.75]
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        obs: Obs,
        interpolation: Interpolation = "linear",
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "GridPDF",
        label: str | None = None,
    ) -> None:
        super().__init__(as_phase_space(obs), extended=extended, norm=norm, name=name, label=label)
        self._node_values = NodeValues.from_array(values, self.region, interpolation)
        self._histogram: MeasuredHistogram | None = None

    @classmethod
    def from_pdf(
        cls,
        pdf: ZfitPDF,
        bins: PerVariable[int] | None = None,
        *,
        obs: Obs | None = None,
        interpolation: Interpolation = "linear",
        **options: Unpack[PDFOptions],
    ) -> GridPDF:
        """Tabulate any zfit PDF at the current values of its parameters. The result keeps the PDF's yield.

        Args:
            pdf: A binned or unbinned PDF.
            interpolation, options: As for the constructor.
            bins: The number of nodes: one value, or one for each variable. Default: enough to resolve `pdf`.
            obs: The phase space. Default: that of `pdf`.

        Returns:
            A density without shape parameters.

        Raises:
            ValueError: If `pdf` is conditional, or `bins` is omitted and no grid resolves it.

        Examples:
            >>> rk.GridPDF.from_pdf(pdf, bins=50).table.shape
            (50,)
        """
        if not isinstance(pdf, ZfitPDF | ZfitBinnedPDF):
            raise TypeError(f"Expected a zfit PDF, not {pdf!r}.")
        phase_space = as_phase_space(get_obs(pdf) if obs is None else obs)
        region = phase_space.region
        density = restrict_to_phase_space(pdf, phase_space)
        density.evaluator.require_joint("`from_pdf`", "Tabulate the joint density, and call `conditional` on that.")
        grid = build_resolving_grid(density, region) if bins is None else build_user_grid(region, bins)
        values = tabulate_density(density, grid)
        options.setdefault("extended", pdf.get_yield())
        return cls(values, obs=phase_space, interpolation=interpolation, **options)

    @classmethod
    def from_hist(
        cls,
        histogram: Histogram,
        obs: Obs | None = None,
        *,
        interpolation: Interpolation = "linear",
        mean: bool = False,
        empty: EmptyBinPolicy = None,
        errors: bool = True,
        **options: Unpack[PDFOptions],
    ) -> GridPDF:
        """A density that preserves the content of each bin of a histogram, such as a `hist.Hist` or uproot's TH2.

        Axes are matched by name if they have the variables' names, and otherwise by position. On a symmetric plot,
        either half may be empty.

        Args:
            histogram: A histogram, a profile, or the result of `np.histogram`.
            obs: The phase space. Default: the histogram's box.
            interpolation: "nearest" is constant in each bin.
            mean: Whether each bin holds the density's mean in its allowed part, as a profile does, and not a count.
            empty: The meaning of a run of empty bins between well filled ones, where `obs` has no veto: "zero"
                density, or missing events to "interpolate" over. Default: it is an error, and other empty bins are
                zero.
            errors: With False, the bins' errors are ignored, and the density counts as exact.
            options: As for the constructor.

        Returns:
            A density. It keeps any errors of the bins, as independent ones, for bands and template effects.

        Raises:
            ValueError: If the histogram does not cover the phase space, or has an unexplained run of empty bins.

        Examples:
            >>> histogram = np.array([30, 10]), np.array([0, 0.5, 1])
            >>> rk.GridPDF.from_hist(histogram, line).integrate((0, 0.5)).numpy().round(4).tolist()
            [0.75]
        """
        phase_space, bins = read_histogram_on_phase_space(histogram, obs)
        bins = replace(bins, are_means=mean or bins.are_means)
        measured = MeasuredHistogram(bins, interpolation, empty, is_efficiency=False)
        return cls.from_state(**build_histogram_state(measured, phase_space, errors), **options)

    @property
    def table(self) -> np.ndarray:
        """The values at the nodes. For a histogram, the nodes are the bin edges and centres."""
        return self._node_values.values.copy()

    def variations(self) -> dict[str, Self]:
        """Return the densities from the other interpolations of a histogram with errors.

        Returns:
            Densities by the name of their `interpolation`.

        Raises:
            ValueError: If the density was not built from a histogram with errors.

        Examples:
            >>> list(rk.GridPDF.from_hist(np.histogram(events, 10, (0, 1)), line).variations())
            ['nearest', 'cubic']
        """
        if self._histogram is None:
            return super().variations()
        histograms = [replace(self._histogram, interpolation=name) for name in ("nearest", "linear", "cubic")]
        return {
            histogram.interpolation: self.from_state(
                **build_histogram_state(histogram, self.phase_space, keep_errors=True), **self.evaluator.zfit_options
            )
            for histogram in histograms
            if histogram.interpolation != self._histogram.interpolation
        }

    def get_state(self) -> dict[str, Any]:
        return {"values": self._node_values, "obs": self.phase_space, "measured": self._histogram}

    @classmethod
    def from_state(  # type: ignore[override]
        cls, *, values: NodeValues, obs: PhaseSpace, measured: MeasuredHistogram | None, **options: Any
    ) -> Self:
        options.setdefault("name", "GridPDF")
        pdf = cls.__new__(cls)
        Density.__init__(pdf, obs, **options)
        pdf._node_values = values
        pdf._histogram = measured
        return pdf

    @property
    def resampler(self) -> Resampler | None:
        return None if self._histogram is None else HistogramResampler(self, self._histogram)

    def _build_density(self) -> UnnormalizedDensity:
        return create_node_values_density(self._node_values, self.region)

    def _build_numpy_function(self) -> Function:
        factors = self._node_values.build_factors(self.region)
        return Product(tuple(factor for factor in factors if factor is not None))


class HistogramResampler:
    """The `Resampler` of a GridPDF. Every scheme fluctuates the bins of `histogram` within their errors."""

    schemes: tuple[ResamplingScheme, ...] = ("bootstrap", "fixed_settings", "parametric")
    includes_selection = False

    def __init__(self, pdf: GridPDF, histogram: MeasuredHistogram) -> None:
        self._pdf = pdf
        self._histogram = histogram

    @property
    def seed(self) -> int:
        return zlib.crc32(self._pdf.table.tobytes())

    def resample(self, rng: RandomGenerator, scheme: ResamplingScheme = "bootstrap") -> GridPDF:
        return self._build_pdf(self._histogram.resample(rng))

    def get_replica_densities(self, count: int | None = None) -> Sequence[DensityFactory]:
        def build(rng: RandomGenerator) -> DensityFactory:
            return self.resample(rng).evaluator.get_nominal_density

        return ReplicaSequence(build, count or _DEFAULT_REPLICA_COUNT, self.seed)

    @property
    def supports_linear_variance(self) -> bool:
        """Whether each value depends only on adjacent bins, and fewer shifts than replicas are needed."""
        histogram = self._histogram
        region = self._pdf.region
        if not histogram.is_efficiency or region.get_traits(MirrorSymmetry):
            return False
        return math.prod(get_strides(histogram.bins, region, histogram.interpolation)) <= _DEFAULT_REPLICA_COUNT

    def compute_linear_variance(self, evaluate: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the first-order variance of `evaluate()`, each of whose entries depends on the map at one point."""
        histogram = self._histogram
        nominal = evaluate()
        variance = np.zeros(nominal.shape)
        for bins in iter_shifted_bins(histogram.bins, self._pdf.region, histogram.interpolation):
            shifted = self._build_pdf(replace(histogram, bins=bins))
            with override_templates({self._pdf.evaluator.template_id: shifted.evaluator.get_nominal_density}):
                variance += ((evaluate() - nominal) / SHIFT_STEP) ** 2
        return variance

    def _build_pdf(self, replica: MeasuredHistogram) -> GridPDF:
        pdf = self._pdf
        with suppress_warnings():
            values = self._interpolate(replica)
            return pdf.from_state(values=values, obs=pdf.phase_space, measured=replica, **pdf.evaluator.zfit_options)

    def _interpolate(self, replica: MeasuredHistogram) -> NodeValues:
        """Return the node values for the histogram `replica`."""
        pdf = self._pdf
        if not replica.is_efficiency:
            return replica.to_node_values(pdf.region)
        interpolator = pdf.evaluator.cache.get_or_compute(
            "replica interpolator", lambda: EfficiencyReplicaInterpolator(self._histogram, pdf._node_values, pdf.region)
        )
        return interpolator.interpolate(replica.bins)


def build_histogram_state(histogram: MeasuredHistogram, phase_space: PhaseSpace, keep_errors: bool) -> dict[str, Any]:
    """Return the arguments of `GridPDF.from_state` that interpolate `histogram` on `phase_space`."""
    return {
        "values": histogram.to_node_values(phase_space.region),
        "obs": phase_space,
        "measured": histogram if keep_errors and histogram.has_errors else None,
    }


def read_histogram_on_phase_space(histogram: Histogram, obs: Obs | None) -> tuple[PhaseSpace, HistogramData]:
    """Return the phase space `obs`, or the box of `histogram` for None, and the bins in the order of its variables."""
    if obs is not None:
        phase_space = as_phase_space(obs)
        return phase_space, HistogramData.from_histogram(histogram, phase_space.obs)
    bins = HistogramData.from_histogram(histogram)
    intervals = [OneDimPhaseSpace(name, *bounds) for name, bounds in bins.bounds.items()]
    return CombinedPhaseSpace(*intervals), bins
