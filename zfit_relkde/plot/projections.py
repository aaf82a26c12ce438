"""A model's projection on one variable, over the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from zfit.interface import ZfitPDF

from ..efficiency.base import BaseEfficiency
from ..geometry.derived import Derived
from ..histograms.adapters import compute_model_variance
from ..histograms.pulls import BinContents
from ..utils.validation import split_categories
from .axes import add_legend, get_or_create_axes, get_text_color
from .categories import Category, ProjectedCategory, subdivide_edges
from .labels import format_count_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..annotations import BinEdges, Obs, Sample, Weights

_MIN_PULL_RANGE = 4.0
_EDGE_TOLERANCE = 1e-9  # as a fraction of the range
_LOG_RANGE = 1e-4


def projection(
    pdf: ZfitPDF | BaseEfficiency | Sequence[ZfitPDF],
    data: Sample | Sequence[Sample] | None = None,
    obs: str | Derived | Obs | None = None,
    bins: BinEdges = 50,
    *,
    weights: Weights | Sequence[Weights] = None,
    cut: str | None = None,
    limits: Obs | None = None,
    stack: bool = False,
    blind: ArrayLike | None = None,
    log: bool = False,
    band: bool = True,
    pulls: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a model's projection on one variable, with its components, over the data.

    The data have 68% Poisson intervals. A component takes the `label` or the `name` of its PDF, and components with
    equal labels are added. Each amplitude of a `CoherentSum` is drawn too, without interference. The y axis
    takes its unit from a label such as "m [GeV]".

    Args:
        pdf: Any unbinned zfit PDF; a list of them, one for each category, whose sum is drawn; or an efficiency, whose
            mean over the other variables is drawn.
        data, weights: As for `PhaseSpace.data`, or lists with an entry for each category. A model without a yield is
            scaled to its data.
        obs: The variable, as a name, a space with limits, or one such as `dalitz.mass("ac")`. Default: the first.
        bins, limits: As for `to_hist`.
        cut: A formula that the data must pass. If it is in the model's variables, the model is cut too.
        stack: Whether the components are filled and stacked, with the first on top.
        blind: A window `(lower, upper)`, or several. The figure does not use the data in any bin that overlaps one.
        log: Whether the y axis is logarithmic.
        band: Whether to show one standard deviation from the samples behind the model's estimated shapes.
            For a default density this repeats the model selection six times, once for all calls.
        pulls: Whether to show each bin's pull below, if there are data: the Gaussian quantile of its Poisson p-value.
        ax: Default: the axes of a new figure.

    Returns:
        The axes.

    Examples:
        >>> rk.plot.projection(pdf, events, blind=(0.4, 0.5)).get_ylabel()
        'Events / 0.02'
    """
    categories = [Category(*arguments, cut, limits) for arguments in split_categories(pdf, data, weights)]
    if len(categories) > 1 and any(category.adapter.is_efficiency for category in categories):
        raise ValueError("Efficiencies cannot be added over categories. Draw each of them with the same `ax`.")
    variable_label, edges = _select_edges(categories, obs, bins)
    is_blinded = _find_blinded_bins(blind, edges)
    ax = get_or_create_axes(ax)
    ax.set(xlabel=variable_label, xlim=edges[[0, -1]])
    if categories[0].adapter.is_efficiency:
        _draw_efficiency(ax, categories[0], obs, subdivide_edges(edges), band)
        ax.set(**{"yscale": "log"} if log else {"ylim": (0, None)})
        return ax

    projected = [ProjectedCategory(category, obs, edges, is_blinded, len(categories) == 1) for category in categories]
    steps = subdivide_edges(edges)
    scale = 1 / np.diff(steps) if data is None else (len(steps) - 1) / (len(edges) - 1)

    def compute_curves(
        compute_contents: Callable[..., dict[str, np.ndarray]] = ProjectedCategory.compute_step_contents,
    ) -> dict[str, np.ndarray]:
        curves: dict[str, np.ndarray] = {}
        for category in projected:
            for label, contents in compute_contents(category).items():
                curves[label] = curves.get(label, 0) + scale * contents
        return curves

    curves = compute_curves()
    total = np.sum([*curves.values()], axis=0)
    handles = _draw_curves(ax, steps, curves, stack)
    amplitude_curves = compute_curves(ProjectedCategory.compute_amplitude_contents)
    for index, (name, curve) in enumerate(amplitude_curves.items(), start=len(handles)):
        handles += ax.plot(_compute_centers(steps), curve, ":", color=f"C{index}", label=name)
    if data is not None:
        values = np.concatenate([category.values for category in projected])
        contents = BinContents.from_events(values, np.concatenate([category.weights for category in projected]), edges)
        handles.append(_draw_data(ax, edges, contents, is_blinded))
        if pulls:
            bin_pulls = contents.compute_pulls(total.reshape(len(edges) - 1, -1).mean(axis=1))
            _draw_pulls(ax, edges, np.where(is_blinded, np.nan, bin_pulls))
    if band:
        handles += _draw_band(ax, steps, handles[0], categories, lambda: np.sum([*compute_curves().values()], axis=0))
    handles += _shade_blinded_bins(ax, edges, is_blinded)

    ax.set_ylabel("density" if data is None else format_count_label(variable_label, edges))
    if log:
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(total.min() / 10, _LOG_RANGE * total.max()))
    else:
        ax.set_ylim(bottom=min(ax.dataLim.y0, 0))
    add_legend(ax, handles=handles)
    return ax


def _select_edges(categories: Sequence[Category], obs: Any, bins: Any) -> tuple[str, np.ndarray]:
    """Return the label of the variable, and bin edges that cover its range in all categories."""
    binnings = [category.create_binning(obs, bins) for category in categories]
    names, all_edges = zip(*(next(iter(binning.edges.items())) for binning in binnings), strict=True)
    if len(set(names)) > 1:
        raise ValueError(
            f"The categories have the different variables {sorted(set(names))}. Name a common one in `obs`."
        )
    edges = all_edges[0]
    if not all(np.array_equal(edges, other) for other in all_edges):
        edges = np.linspace(np.min(all_edges), np.max(all_edges), len(edges))
    return binnings[0].labels[names[0]], edges


def _find_blinded_bins(blind: Any, edges: np.ndarray) -> np.ndarray:
    """Return whether each bin overlaps one of the windows in `blind`."""
    windows = np.zeros((0, 2)) if blind is None else np.atleast_2d(np.asarray(blind, float))
    if windows.shape[1:] != (2,) or not np.all(windows[:, 0] < windows[:, 1]):
        raise ValueError(f"`blind` must be a pair (lower, upper) with lower < upper, or a list of them, not {blind!r}.")
    tolerance = _EDGE_TOLERANCE * np.ptp(edges)
    overlaps = (edges[1:] > windows[:, :1] + tolerance) & (edges[:-1] < windows[:, 1:] - tolerance)
    is_blinded = overlaps.any(axis=0)
    if is_blinded.all():
        raise ValueError(f"`blind` is {blind!r}, which hides all bins from {edges[0]:g} to {edges[-1]:g}.")
    return is_blinded


def _compute_centers(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def _fill_between(ax: Axes, steps: np.ndarray, lower: np.ndarray, upper: np.ndarray, **style: Any) -> Any:
    """Fill between two curves at the centers of `steps`, continued to both ends."""
    x = np.r_[steps[0], _compute_centers(steps), steps[-1]]
    return ax.fill_between(x, np.pad(lower, 1, "edge"), np.pad(upper, 1, "edge"), linewidth=0, **style)


def _draw_efficiency(ax: Axes, category: Category, obs: Any, steps: np.ndarray, band: bool) -> None:
    adapter = category.adapter
    compute_means = adapter.make_contents_function(category.create_binning(obs, [steps]), mean=True)
    means = compute_means()
    (line,) = ax.plot(_compute_centers(steps), means, label=adapter.label)
    if band:
        _draw_band(ax, steps, line, [category], compute_means)
    ax.set_ylabel(adapter.quantity)


def _draw_curves(ax: Axes, steps: np.ndarray, curves: dict[str, np.ndarray], stack: bool) -> list[Any]:
    """Draw the sum of `curves`, and each of them if there are several. Return the handles for the legend."""
    centers = _compute_centers(steps)
    tops = np.cumsum([*curves.values()][::-1], axis=0)[::-1]
    if len(curves) == 1:
        return [*ax.plot(centers, tops[0], label=next(iter(curves)))]
    handles: list[Any] = [*ax.plot(centers, tops[0], label="total")]
    for index, ((label, values), top) in enumerate(zip(curves.items(), tops, strict=True)):
        if stack:
            style: dict[str, Any] = {"color": f"C{index + 1}", "alpha": 0.6}
            if values.sum() < 0:  # it removes an area from the components below it
                style = {"facecolor": ax.get_facecolor(), "hatch": "////", "hatchcolor": style["color"], "zorder": 1.5}
            handles.append(_fill_between(ax, steps, top - values, top, label=label, **style))
        else:
            handles += ax.plot(centers, values, "--", label=label)
    return handles


def _draw_band(
    ax: Axes, steps: np.ndarray, line: Any, categories: Sequence[Category], compute: Callable[[], np.ndarray]
) -> list[Any]:
    """Draw one standard deviation of `compute()` about `line`, if the models have templates. Return its handle."""
    variances = compute_model_variance([category.adapter.model for category in categories], compute)
    if variances is None:
        return []
    lower, upper = line.get_ydata() + np.outer([-1, 1], np.sqrt(variances))
    return [_fill_between(ax, steps, lower, upper, color=line.get_color(), alpha=0.3, label="sample error")]


def _draw_data(ax: Axes, edges: np.ndarray, contents: BinContents, is_blinded: np.ndarray) -> Any:
    x = _compute_centers(edges)[~is_blinded]
    errors = contents.compute_errors()[:, ~is_blinded]
    style: dict[str, Any] = {"fmt": "o", "markersize": 3, "elinewidth": 1, "color": get_text_color(), "zorder": 3}
    return ax.errorbar(x, contents.sumw[~is_blinded], errors, label="data", **style)


def _draw_pulls(ax: Axes, edges: np.ndarray, pulls: np.ndarray) -> None:
    """Draw `pulls` in a panel below `ax`, which takes over the label of the x axis. Infinite ones fill its height."""
    panel = ax.inset_axes((0, -0.28, 1, 0.25), sharex=ax)
    max_pull = np.abs(pulls[np.isfinite(pulls)]).max(initial=_MIN_PULL_RANGE)
    panel.axhspan(-2, 2, color="0.92")
    panel.stairs(pulls.clip(-max_pull, max_pull), edges, fill=True, color="0.35")
    panel.set(xlabel=ax.get_xlabel(), ylabel="pull", ylim=(-max_pull, max_pull))
    panel.locator_params(axis="y", nbins=4, integer=True)
    ax.tick_params(labelbottom=False)
    ax.set_xlabel("")


def _shade_blinded_bins(ax: Axes, edges: np.ndarray, is_blinded: np.ndarray) -> list[Any]:
    """Shade each run of blinded bins, and return one handle if there is any."""
    windows = edges[np.diff(is_blinded, prepend=False, append=False)].reshape(-1, 2)
    spans = [ax.axvspan(*window, color="0.5", alpha=0.15, linewidth=0, zorder=0, label="blinded") for window in windows]
    return spans[:1]
