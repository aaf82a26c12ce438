"""Whether a sample could have come from a density."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas
import zfit
from zfit.interface import ZfitPDF

from ..estimators.joint_resampler import get_joint_resamplers
from ..likelihood.engine import validate_result
from ..likelihood.loss_spec import use_fitted_values
from ..numerics.arrays import RandomGenerator
from ..pdfs.model_tree import find_templates
from ..utils.progress import iter_with_progress
from ..utils.validation import split_categories, validate_integer
from .category_comparison import CategoryComparison
from .cell_statistics import compute_refitted_chi2

if TYPE_CHECKING:
    from ..annotations import Sample, Weights


class PValue(float):
    """A p-value, with the finest cells in all variables."""

    chi2: float
    """In those cells, after any refit."""
    cells: int
    """Their number."""
    table: pandas.DataFrame
    """For each cell the `lower` and `upper` limit in each variable, its `observed`, `expected` and `pull`, and
    the index of any `category`."""
    worst: str
    """The cells in which the data are most unusual, such as "8 cells in x"."""

    @property
    def p_value(self) -> float:
        return float(self)

    @property
    def pulls(self) -> np.ndarray:
        return self.table["pull"].to_numpy()


def goodness_of_fit(
    pdf: ZfitPDF | Sequence[ZfitPDF],
    data: Sample | Sequence[Sample],
    weights: Weights | Sequence[Weights] = None,
    *,
    cut: str | None = None,
    result: zfit.result.FitResult | None = None,
    rebuild: bool = True,
    toys: int = 200,
    seed: int | None = 0,
) -> PValue:
    """Return the fraction of toys that agree with a PDF as badly as the data do, or worse.

    The statistic is the most unusual of the chi-squared values in 2, 4, 8, ... cells of equal probability: in each
    variable, in each pair of them, and in all together. In each toy, a density that was estimated from these very data
    is rebuilt from the toy's events, with its `settings`, and any other estimated one is replaced by a
    replica. For a default estimate, the replicas repeat the model selection six times, once for all calls. Only
    shapes are compared, not yields.

    If a variable of the data is rounded, the PDF is rounded to the nearest of the same values. Where a negative yield
    makes the PDF negative, it counts as 0.

    Args:
        pdf: Any unbinned zfit PDF; or a list with one for each category, which are tested each and together.
        data, weights: As for `PhaseSpace.data`, or lists with an entry for each category.
        cut: A formula that the data must pass. If it is in the PDF's variables, the PDF is cut too.
        result: The fit of the PDF to these data, if there was one. The parameters then count with its values. Without
            it, the p-value after a fit is too high.
        rebuild: With False, estimated densities count as exact.
        toys: Their number. The least possible p-value is 1 / (toys + 1).
        seed: For the toys.

    Returns:
        The p-value: a float that also has the cells and their pulls.

    Raises:
        ValueError: If the result's loss has changed since the fit.

    Examples:
        >>> rk.goodness_of_fit(rk.UniformPDF(obs=line), events) < 0.01
        True
    """
    toy_count = validate_integer(toys, "toys", 10)
    inputs = dict(enumerate(split_categories(pdf, data, weights)))
    inputs = {index: entry for index, entry in inputs.items() if not _is_empty_dataset(entry[1])}
    if not inputs:
        raise ValueError("The data are empty, so they have no shape to compare.")
    rng = np.random.default_rng(seed)
    with use_fitted_values(result) if result else contextlib.nullcontext():
        if result:
            validate_result(result)
        params = list(result.params) if result else []
        categories = [CategoryComparison(*entry, cut, params, rebuild, rng) for entry in inputs.values()]
        observed = _compute_statistics([category.compute_observed_pulls() for category in categories], categories)
        statistics = [observed, *_compute_toy_statistics(categories, rebuild, toy_count, rng)]

    # The cube root makes chi-squared values nearly Gaussian, so that they can be compared.
    roots = np.cbrt(statistics)
    scores = (roots - roots.mean(axis=0)) / (roots.std(axis=0) + 1e-6)
    p_value = PValue(np.mean(scores.max(axis=1) >= scores[0].max()))
    p_value.chi2 = float(observed[0])
    tables = [category.build_table() for category in categories]
    names = categories[0].cell_statistics.names
    if isinstance(pdf, list | tuple):
        tables = [table.assign(category=index) for index, table in zip(inputs, tables, strict=True)]
        names = _describe_statistics(dict(zip(inputs, categories, strict=True)))
    p_value.table = pandas.concat(tables, ignore_index=True)
    p_value.cells = len(p_value.table)
    p_value.worst = names[scores[0].argmax()]
    return p_value


def _is_empty_dataset(data: object) -> bool:
    return isinstance(data, zfit.Data) and data.num_entries == 0


def _list_joint_levels(categories: Sequence[CategoryComparison]) -> list[list[int]]:
    """Return for each statistic of all categories together, from the finest, each category's number of levels."""
    level_counts = [category.cell_statistics.level_count for category in categories]
    if len(categories) == 1:
        return []
    return [np.minimum(level_counts, levels).tolist() for levels in range(max(level_counts), 0, -1)]


def _compute_statistics(
    pull_tables: Sequence[list[np.ndarray]], categories: Sequence[CategoryComparison]
) -> list[float]:
    """Return the chi-squared values of all categories together, which share one refit, and then those of each."""
    level_counts = [category.cell_statistics.level_count for category in categories]
    joint_tables = [
        np.vstack([tables[total - used] for tables, total, used in zip(pull_tables, level_counts, levels, strict=True)])
        for levels in _list_joint_levels(categories)
    ]
    return [compute_refitted_chi2(table) for tables in (joint_tables, *pull_tables) for table in tables]


def _describe_statistics(categories: dict[int, CategoryComparison]) -> list[str]:
    """Return the cells of each value of `_compute_statistics`, for `categories` by their index."""
    joint_levels = _list_joint_levels(list(categories.values()))
    names = [f"{np.exp2(levels).sum():.0f} cells in all categories" for levels in joint_levels]
    for index, category in categories.items():
        names += [f"{name} of category {index}" for name in category.cell_statistics.names]
    return names


def _compute_toy_statistics(
    categories: Sequence[CategoryComparison], use_replicas: bool, toy_count: int, rng: RandomGenerator
) -> list[list[float]]:
    rebuilt_ids = {estimator.evaluator.template_id for category in categories for estimator in category.own_estimators}
    templates = find_templates(*(category.pdf for category in categories)) if use_replicas else []
    templates = [template for template in templates if template.evaluator.template_id not in rebuilt_ids]
    replicas = {
        template.evaluator.template_id: resampler.get_replica_densities(toy_count)
        for template, resampler in zip(templates, get_joint_resamplers(templates), strict=True)
    }
    statistics = []
    for toy_index in iter_with_progress(range(toy_count), "Toys"):
        overrides = {key: densities[toy_index % len(densities)] for key, densities in replicas.items()}
        pull_tables = [category.compute_toy_pulls(overrides, rng) for category in categories]
        statistics.append(_compute_statistics(pull_tables, categories))
    return statistics
