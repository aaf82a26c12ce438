"""The probability that an event passes a selection, as a function on a phase space."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..data.blocks import iter_blocks
from ..data.readers.column_source import wrap_named_columns
from ..data.readers.dask_collections import is_dask_source
from ..data.sample_reader import SampleReader
from ..data.selection import ForbiddenEventPolicy
from ..data.sources import add_square_dalitz_columns
from ..estimation.approximation.polynomial_model import build_polynomial_model
from ..estimation.exposure import GeneratedExposure
from ..estimation.tabulated.bin_means import EmptyBinPolicy
from ..estimation.tabulated.histogram_interpolation import Interpolation
from ..estimation.tabulated.node_values import MeasuredHistogram
from ..estimators.arguments import Approximation, create_relative_kde_config, resolve_phase_space
from ..estimators.base import Estimator, create_estimator
from ..estimators.configs import EfficiencyConfig
from ..estimators.relative_method import summarize_relative_sample
from ..geometry.region import Region
from ..model_selection.bandwidth import compute_max_bandwidth
from ..numerics.kernels import get_kernel
from ..pdfs.base import Density
from ..pdfs.grid_pdf import GridPDF, build_histogram_state, read_histogram_on_phase_space
from ..pdfs.model_tree import get_children
from .base import BaseEfficiency
from .estimate import EfficiencyPDF
from .frozen_pdf import FrozenPDF

if TYPE_CHECKING:
    from ..annotations import Histogram, KernelName, Obs, PerVariable, Sample, Value, Weights


class Efficiency(BaseEfficiency):
    """The ratio of passed to generated events, as a relative kernel estimate. Call it with points for its values.

    Given a `generated` sample or `n_generated` it is absolute, and lies within (0, 1]. Otherwise its mean over the
    phase space is 1.

    Args:
        passed: The events that passed: any source that `PhaseSpace.data` takes.
        generated: The sample that they were selected from, or the PDF that they were generated with. Default: they
            were generated flat in the variables `obs`.
        weights, generated_weights: For each sample, an array, a column name, or a formula in the columns.
        cut: A formula that the `passed` events must pass. With it, one sample can serve as both. If that sample is
            weighted, give both `weights` and `generated_weights`.
        n_generated: The number, or total weight, of events generated in the phase space before its vetoes.
        approximation: Another `Efficiency`, as from a large fast simulation, or anything that `RelativeKDE` takes.
        independent: Whether `generated` is a different production from `passed`, so that their variances add.
            Default: True unless the passed events are found in it. Pass False if they are among it, but with other
            values.
        degree: For a polynomial of this total degree instead of the kernel estimate, fitted by maximum likelihood.
        groups: A column of both samples. Events with the same value count as one independent event.
        obs, bandwidth, kernel, bins, min_width, outside: As for `RelativeKDE`.

    Raises:
        ValueError: If a sample is empty or contains NaN, or if more events passed than were generated.

    Examples:
        >>> rk.Efficiency(passed, generated, obs=plane)([[0.5, 0.5]]).round(1).tolist()
        [0.5]
    """

    def __init__(
        self,
        passed: Sample,
        generated: Sample | ZfitPDF | None = None,
        *,
        obs: Obs | None = None,
        weights: Weights = None,
        generated_weights: Weights = None,
        cut: str | None = None,
        groups: str | None = None,
        n_generated: float | None = None,
        independent: bool | None = None,
        bandwidth: PerVariable[Value] | None = None,
        kernel: KernelName = "epanechnikov",
        approximation: BaseEfficiency | Approximation = None,
        bins: PerVariable[int] | None = None,
        min_width: PerVariable[float] | None = None,
        degree: int | None = None,
        outside: ForbiddenEventPolicy = "error",
    ) -> None:
        space = resolve_phase_space(passed, obs)
        if degree is not None:
            if bandwidth is not None or approximation is not None:
                raise ValueError("A polynomial of some `degree` takes neither a `bandwidth` nor an `approximation`.")
            approximation = build_polynomial_model(space.region, degree)
            bandwidth = compute_max_bandwidth(space.region.axes, get_kernel(kernel))
        if isinstance(approximation, BaseEfficiency):
            approximation = approximation.density
        kernel_config = create_relative_kde_config(space, bandwidth, kernel, approximation, bins, min_width)
        config = EfficiencyConfig(**kernel_config.to_dict(), independent=independent)
        if cut is not None and (weights is None) != (generated_weights is None):
            _require_distinct_sources(passed, generated, space.region, has_passed_weights=weights is not None)
        passed_reader = SampleReader(space.region, passed, weights, cut, outside, groups)
        if isinstance(generated, ZfitPDF | FrozenPDF | None):
            exposure = _create_density_exposure(space.region, generated, generated_weights, n_generated)
            generated_reader = None
        else:
            exposure = _create_sample_exposure(space.region, n_generated, independent)
            generated_reader = SampleReader(space.region, generated, generated_weights, None, outside, groups)
        state = summarize_relative_sample(passed_reader, config, exposure, generated_reader)
        self._density = create_estimator(EfficiencyPDF, space, state, name="Efficiency")

    @classmethod
    def from_density(cls, density: Density) -> Efficiency:
        """Return the efficiency whose values are those of `density.pdf(x, norm=False)`, such as a `GridPDF`'s table.

        Args:
            density: A `Density` of this package.

        Returns:
            An efficiency.

        Raises:
            ValueError: If the density contains a sum, whose components are each normalised.

        Examples:
            >>> rk.Efficiency.from_density(rk.GridPDF([0.2, 0.4], obs=line))([0.5]).round(9).tolist()
            [0.3]
        """
        if _contains_sum(density):
            raise ValueError(
                "A SumPDF normalises each of its components, and so is no weighted mean of efficiencies. Add their "
                "values on a grid, and pass that table to a GridPDF; or for the shape alone, use GridPDF.from_pdf of "
                "the sum."
            )
        if not isinstance(density, Density):
            raise TypeError(
                f"`density` must be a zfit_relkde.Density, not {density!r}. `restrict` makes one of any zfit PDF."
            )
        return cls._wrap_density(density)

    @classmethod
    def from_hist(
        cls,
        histogram: Histogram,
        obs: Obs | None = None,
        *,
        interpolation: Interpolation = "linear",
        empty: EmptyBinPolicy = None,
        errors: bool = True,
    ) -> Efficiency:
        """Interpolate between the bin centres of a histogram of efficiencies, a profile or a TEfficiency.

        Args:
            histogram, obs, interpolation, errors: As for `GridPDF.from_hist`.
            empty: What a bin of 0 means, where `obs` has no veto: an efficiency of exactly "zero", or a lack of events
                to "interpolate" over. Default: such a bin is an error.

        Returns:
            A map that keeps no events, but the bins' errors if the histogram has any.

        Raises:
            ValueError: If the histogram does not cover the phase space, or has unexplained zeros.

        Examples:
            >>> histogram = np.array([0.2, 0.4]), np.array([0, 0.5, 1])
            >>> rk.Efficiency.from_hist(histogram, line)([0.5]).round(9).tolist()
            [0.3]
        """
        space, bins = read_histogram_on_phase_space(histogram, obs)
        measured = MeasuredHistogram(bins, interpolation, empty, is_efficiency=True)
        return cls._wrap_density(
            GridPDF.from_state(**build_histogram_state(measured, space, errors), name="Efficiency")
        )

    def rebuild(self, passed: Sample, generated: Sample | ZfitPDF | None = None, **arguments: object) -> Efficiency:
        """Estimate the efficiency of other samples with the same `settings`.

        Args:
            passed, generated, arguments: As for the constructor. A generating PDF and `n_generated` are kept, unless
                they are given again.

        Returns:
            A new efficiency.

        Raises:
            ValueError: For a plain map, which keeps no events.

        Examples:
            >>> efficiency.rebuild(passed[::2], generated)([[0.5, 0.5]]).round(2).tolist()
            [0.2...]
        """
        estimator = self._get_estimator()
        exposure = estimator.exposure
        if generated is None and exposure.sample is not None:
            raise ValueError("This efficiency was built with a `generated` sample, so give the new one too.")
        defaults: dict[str, Any] = {"obs": estimator.phase_space, **estimator.settings}
        if arguments.get("degree") is not None:
            del defaults["bandwidth"], defaults["approximation"]  # the polynomial replaces them
        if isinstance(generated, ZfitPDF | None):
            generated = generated or exposure.density
            defaults["n_generated"] = exposure.count
        rebuilt = Efficiency(passed, generated, **{**defaults, **arguments})._get_estimator()

        # Settings that were selected for this efficiency still count as selected, unless `arguments` overrides them.
        inherited_names = tuple(name for name in estimator.state.auto_selected if name not in arguments)
        state = replace(rebuilt.state, auto_selected=rebuilt.state.auto_selected or inherited_names)
        return self._replace_estimator(create_estimator(EfficiencyPDF, rebuilt.phase_space, state, name="Efficiency"))


def _is_same_source(passed: object, generated: object, region: Region) -> bool:
    """Return whether both samples are one object, name the same files, or are tables with the same events."""
    if passed is generated:
        return True
    if isinstance(passed, str | os.PathLike) and isinstance(generated, str | os.PathLike):
        return os.path.realpath(passed) == os.path.realpath(generated)
    if isinstance(passed, list | tuple) and isinstance(generated, list | tuple):
        pairs = zip(passed, generated, strict=False)
        return len(passed) == len(generated) and all(_is_same_source(*pair, region) for pair in pairs)
    if any(is_dask_source(source) or wrap_named_columns(source) is None for source in (passed, generated)):
        return False
    return np.array_equal(_read_first_points(passed, region), _read_first_points(generated, region), equal_nan=True)


def _read_first_points(table: object, region: Region) -> np.ndarray:
    """Return the variables of `region` in the first block of `table`, which identifies it at little cost."""
    blocks = iter_blocks(add_square_dalitz_columns(table, region), region.obs, region.obs, region.boundary_values)
    return np.array([list(block.columns.values()) for block in itertools.islice(blocks, 1)])


def _require_distinct_sources(passed: object, generated: object, region: Region, has_passed_weights: bool) -> None:
    """Raise a ValueError if the samples, of which only one is weighted, are the same."""
    if not _is_same_source(passed, generated, region):
        return
    given, missing = ("weights", "generated_weights") if has_passed_weights else ("generated_weights", "weights")
    raise ValueError(
        f"One sample serves as both `passed` and `generated`, but only `{given}` is given. For event weights, such as "
        f"sWeights, pass the same value as `{missing}`. To weight only one side of the ratio, pass {missing}='1'."
    )


def _create_density_exposure(
    region: Region, generated: ZfitPDF | FrozenPDF | None, weights: Weights, count: float | None
) -> GeneratedExposure:
    """Return the exposure of `count` events that were generated with the PDF `generated`, or uniformly for None."""
    if count is not None and not (isinstance(count, int | float | np.number) and 0 < count < np.inf):
        raise ValueError(f"`n_generated` must be a positive number, not {count!r}.")
    if weights is not None:
        raise ValueError("`generated_weights` needs a `generated` sample.")
    density = FrozenPDF.from_pdf(generated) if isinstance(generated, ZfitPDF) else generated
    return GeneratedExposure(region, density=density, count=None if count is None else float(count))


def _create_sample_exposure(region: Region, count: float | None, is_independent: bool | None) -> GeneratedExposure:
    """Return the exposure into which a `generated` sample is read."""
    if count is not None:
        raise ValueError(
            "A `generated` sample gives the number of generated events itself, so omit `n_generated`. If its size "
            "differs from that of the production behind `passed`, scale it with `generated_weights`, or give its "
            "density instead: generated=rk.RelativeKDE(sample, obs=...)."
        )
    return GeneratedExposure(region, is_independent=is_independent)


def _contains_sum(pdf: ZfitPDF) -> bool:
    """Return whether a `SumPDF` affects the scale of `pdf`."""
    if isinstance(pdf, zfit.pdf.SumPDF):
        return True
    if isinstance(pdf, Estimator):  # its scale does not depend on that of its approximation
        return False
    return any(map(_contains_sum, get_children(pdf)))
