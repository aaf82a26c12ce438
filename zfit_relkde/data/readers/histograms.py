"""A common representation of the histograms of hist, boost-histogram, NumPy and ROOT."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...utils.lazy_imports import is_instance

_DEFAULT_AXIS_NAMES = ("", "xaxis", "yaxis", "zaxis")
_FLOAT32_TOLERANCE = 1e-6
# If weighted events fill a larger fraction of the bins, some of the bins hold several events.
_MAX_SINGLE_ENTRY_OCCUPANCY = 0.25


def is_histogram(source: Any) -> bool:
    """Return whether `source` is a UHI histogram, a TEfficiency, or the result of a NumPy histogram function."""
    is_uhi = hasattr(type(source), "values") and hasattr(type(source), "variances") and hasattr(source, "axes")
    return is_uhi or _is_root_efficiency(source) or _get_numpy_edges(source) is not None


@dataclass(frozen=True, eq=False)
class HistogramData:
    """The bins and contents of a histogram, without flow bins.

    Attributes:
        edges: The bin edges by variable name, in the order of the axes of `values`.
        values: The bin contents.
        variances: The variances of `values`, or None if they are unknown.
        are_means: Whether `values` are known to be means, as in a profile, and not sums of weights.
    """

    edges: dict[str, np.ndarray]
    values: np.ndarray
    variances: np.ndarray | None = None
    are_means: bool = False

    @classmethod
    def from_histogram(cls, histogram: Any, obs: Sequence[str] | None = None) -> HistogramData:
        """Return the data of `histogram` with `obs` as its axes, matched by name or title, and else by position.

        Without `obs`, the axes keep their names, and unnamed ones are called "x0", "x1" and so on.
        """
        if not is_histogram(histogram):
            raise TypeError(f"Expected a histogram, such as a hist.Hist or a TH2 from uproot, not {histogram!r}.")
        if _is_root_efficiency(histogram):
            passed = cls.from_histogram(histogram.member("fPassedHistogram"), obs)
            total = cls.from_histogram(histogram.member("fTotalHistogram"), obs)
            return cls(total.edges, *_compute_efficiency_and_variance(passed, total), are_means=True)

        axes, values, variances, are_means = _read_contents(histogram)
        if not np.isfinite(values).all() or (variances is not None and not np.isfinite(variances).all()):
            raise ValueError("The histogram holds NaN or infinite values.")
        if variances is not None and _has_placeholder_variances(variances, values):
            variances = None
        names = [axis.name for axis in axes]
        if obs is None:
            names = [f"x{index}" if name in _DEFAULT_AXIS_NAMES else name for index, name in enumerate(names)]
            obs = names
        order = _match_axes(names, [axis.title for axis in axes], obs)
        return cls(
            edges={name: np.asarray(axes[index].edges, float) for name, index in zip(obs, order, strict=True)},
            values=values.transpose(order),
            variances=None if variances is None else np.asarray(variances, float).transpose(order),
            are_means=are_means,
        )

    @property
    def centers(self) -> dict[str, np.ndarray]:
        return {name: (edges[1:] + edges[:-1]) / 2 for name, edges in self.edges.items()}

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        return {name: (float(edges[0]), float(edges[-1])) for name, edges in self.edges.items()}

    @property
    def volumes(self) -> np.ndarray:
        """The volume of each bin, with the shape of `values`."""
        return functools.reduce(np.multiply.outer, map(np.diff, self.edges.values()))

    def get_center_grid(self) -> dict[str, np.ndarray]:
        """Return each variable's value at all bin centers, with the shape of `values`."""
        return dict(zip(self.edges, np.meshgrid(*self.centers.values(), indexing="ij"), strict=True))

    def lookup_values(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """Return the value of the bin that contains each point in `columns`, or 0 outside the edges."""
        padded_indices = tuple(np.searchsorted(edges, columns[name]) for name, edges in self.edges.items())
        return np.pad(self.values, 1)[padded_indices]

    def with_values(self, values: np.ndarray) -> HistogramData:
        return replace(self, values=values)


class _HistogramAxis(NamedTuple):
    name: str
    title: str
    edges: np.ndarray


def _is_root_efficiency(source: Any) -> bool:
    return is_instance(source, "uproot", "Model") and source.classname == "TEfficiency"


def _get_numpy_edges(source: Any) -> list[np.ndarray] | None:
    """Return the edges if `source` is a result of `np.histogram`, `histogram2d` or `histogramdd`, and else None."""
    if not (isinstance(source, tuple | list) and len(source) in (2, 3) and isinstance(source[0], np.ndarray)):
        return None
    all_edges = source[1] if isinstance(source[1], tuple | list) else source[1:]
    expected_shapes = [(bin_count + 1,) for bin_count in source[0].shape]
    if [getattr(edges, "shape", None) for edges in all_edges] != expected_shapes:
        return None
    are_increasing = all(edges.dtype.kind in "fiu" and np.all(np.diff(edges) > 0) for edges in all_edges)
    return list(all_edges) if are_increasing else None


def _read_contents(histogram: Any) -> tuple[list[_HistogramAxis], np.ndarray, np.ndarray | None, bool]:
    """Return the axes, values and variances of a NumPy or UHI `histogram`, and whether its values are means."""
    numpy_edges = _get_numpy_edges(histogram)
    if numpy_edges is not None:
        counts = histogram[0]
        return [_HistogramAxis("", "", edges) for edges in numpy_edges], np.asarray(counts, float), counts, False
    axes = [_read_axis(axis) for axis in histogram.axes]
    values = np.asarray(histogram.values(), float)
    variances = histogram.variances()
    are_means = getattr(histogram, "kind", "") == "MEAN"
    if are_means:
        variances = np.nan_to_num(variances, posinf=0)  # undefined in bins with fewer than two entries
    return axes, values, variances, are_means


def _read_axis(axis: Any) -> _HistogramAxis:
    """Return the description of an uproot or boost-histogram `axis`, which must not be categorical."""
    if hasattr(axis, "member"):
        result = _HistogramAxis(axis.member("fName"), axis.member("fTitle"), axis.edges())
        is_categorical = axis.labels()
    else:
        result = _HistogramAxis(getattr(axis, "name", ""), getattr(axis, "label", ""), axis.edges)
        if is_instance(axis, "boost_histogram.axis", "Integer"):
            return result._replace(edges=result.edges - 0.5)  # the bin [n, n + 1) holds only the value n
        is_categorical = axis.traits.discrete
    if is_categorical:
        raise ValueError(
            f"The histogram's axis {result.name!r} holds categories, not a range. Select one of them, or sum over "
            "that axis."
        )
    return result


def _has_placeholder_variances(variances: np.ndarray, values: np.ndarray) -> bool:
    """Return whether `variances` merely repeat `values` that are not counts.

    Without stored errors, libraries report the contents as the variances. And a map that was filled once in each bin,
    with its value as the weight, has errors equal to its contents.
    """
    if np.all(values == np.abs(values).round()):
        return False
    if np.allclose(variances, np.abs(values), rtol=_FLOAT32_TOLERANCE, atol=0):
        return True
    is_dense = np.count_nonzero(values) > _MAX_SINGLE_ENTRY_OCCUPANCY * values.size
    return bool(is_dense and np.allclose(variances, values**2, rtol=_FLOAT32_TOLERANCE, atol=0))


def _compute_efficiency_and_variance(passed: HistogramData, total: HistogramData) -> tuple[np.ndarray, np.ndarray]:
    """Return `passed / total` in each bin and its binomial variance. Both are 0 where `total` is empty."""
    total_sumw = np.where(total.values != 0, total.values, np.inf)
    total_sumw2 = np.abs(total.values if total.variances is None else total.variances)
    efficiency = passed.values / total_sumw
    inverse_count = total_sumw2 / total_sumw**2
    # Half a passed and half a failed pseudo-event keep the variance positive at efficiencies of 0 and 1.
    regularized = np.clip((efficiency + inverse_count / 2) / (1 + inverse_count), 0, 1)
    return efficiency, regularized * (1 - regularized) * inverse_count


def _match_axes(names: Sequence[str], titles: Sequence[str], obs: Sequence[str]) -> list[int]:
    """Return the index of the histogram axis for each variable in `obs`.

    Axes are matched by `names` or `titles` if those cover `obs`, and else by position, unless a name contradicts it.
    """
    labels = [title if name not in obs and title in obs else name for name, title in zip(names, titles, strict=True)]
    if len(labels) == len(obs) and set(labels) == set(obs):
        return [labels.index(name) for name in obs]
    if len(labels) != len(obs) or any(label in obs and label != name for label, name in zip(labels, obs, strict=True)):
        display_names = [
            title if label in _DEFAULT_AXIS_NAMES and title else label
            for label, title in zip(labels, titles, strict=True)
        ]
        raise ValueError(f"The histogram has the axes {display_names}, but the phase space the variables {tuple(obs)}.")
    unknown_names = [name for name in names if name not in (*obs, *_DEFAULT_AXIS_NAMES)]
    if unknown_names and set(names) & set(obs):
        raise ValueError(f"The histogram has the axes {unknown_names}, which are none of the variables {tuple(obs)}.")
    return list(range(len(obs)))
