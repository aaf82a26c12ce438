"""Toy studies."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import zfit
from zfit.interface import ZfitPDF

from ..compat.internals import read_parameter_value
from ..compat.parameters import restore_parameters
from ..exceptions import RelKDEWarning
from ..likelihood.loss_spec import LossSpec, use_fitted_values
from ..pdfs.model_tree import find_fit_templates, find_templates
from ..pdfs.resampling import get_resampler
from ..pdfs.rng import create_rng
from ..utils.diagnostics import warn
from ..utils.progress import create_progress_bar
from ..utils.validation import validate_integer
from .data_overlap import validate_independence
from .fit_inputs import read_likelihood
from .toy_execution import ToyResults, iter_toy_results, validate_executor
from .toy_fitter import ToyConfig, ToyFitter
from .toy_study import ToyStudy

_MAX_INITIAL_FAILURES = 10


def toys(
    result: zfit.result.FitResult,
    n: int,
    *,
    seed: int | None = None,
    redraw: bool = True,
    corrected: bool = True,
    executor: Executor | None = None,
    values: Mapping[zfit.Parameter | str, float] | None = None,
    generator: ZfitPDF | Sequence[ZfitPDF] | None = None,
) -> ToyStudy:
    """Return a toy study of a fit: each toy has new data and new samples, and is fitted and corrected.

    Yields fluctuate in an extended fit, and each constraint's observation is redrawn from its own distribution. Weights
    depend on the variables as those of the data do, and any `given` variables are drawn from the data's. Shapes are
    rebuilt with their `settings`, without a new model selection. A toy depends only on the seed and its number. Ctrl-C
    ends the study with the toys that are done.

    Args:
        result: The result of a binned or unbinned likelihood fit.
        n: The number of toys.
        seed: Default: zfit's seed decides.
        redraw: Whether each estimated shape is rebuilt from a new sample of its own density, with its size and weights.
        corrected: Whether values and errors are those of `template_effects`. It needs `redraw`, and takes longer.
        executor: Any of `concurrent.futures` that does not fork, or `client.get_executor()` of dask. Default: a long
            study takes all cores.
        values: Those to generate with, by parameter or by name, where they are to differ from the fitted ones.
        generator: The model to draw the data from, or one for each model of the loss. It is cut to the fit's range,
            and so is its yield. Default: the fitted model.

    Returns:
        The study, with its `table`.

    Raises:
        ValueError: If the loss has changed since the fit, or if the first ten toys all fail.

    Examples:
        >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
        >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
        >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000)))
        >>> rk.toys(result, 3, seed=1).table["valid"].tolist()
        [True, True, True]
    """
    count = validate_integer(n, "n", 1)
    validate_executor(executor)
    with use_fitted_values(result):
        spec = read_likelihood(result).spec
        _validate_loss(spec, redraw)
        validate_independence(spec, find_fit_templates(*spec.models))
        generators = _select_generators(spec, generator)
        params = list(result.params)
        true_values, fixed_values = _resolve_values(spec, generators, params, values or {})
    study_seed = int(create_rng(seed).integers(2**62))
    graph_mode = zfit.run.get_graph_mode()
    config = ToyConfig(spec, generators, params, true_values, fixed_values, study_seed, redraw, corrected, graph_mode)
    fitter = ToyFitter(config)

    results: ToyResults = {}
    batches = iter_toy_results(fitter, count, executor)
    try:
        with (
            restore_parameters(fitter.all_params),
            create_progress_bar("Toys", total=count) as bar,
            contextlib.closing(batches),
        ):
            for batch in batches:
                results |= batch
                bar.update(len(batch))
                if len(results) >= min(count, _MAX_INITIAL_FAILURES):
                    _validate_results(results)
    except KeyboardInterrupt:
        warn(f"The study was interrupted after {len(results)} of {count} toys.", RelKDEWarning)
    return ToyStudy(fitter, results)


def _validate_loss(spec: LossSpec, redraw: bool) -> None:
    if spec.errordef != 0.5:
        raise TypeError("Toys are fitted by maximum likelihood, so the result must be that of a likelihood fit.")
    if redraw and any("parametric" not in get_resampler(template).schemes for template in find_templates(*spec.models)):
        raise ValueError(
            "The `points` that normalise a model have weights, and so cannot be redrawn. Pass redraw=False."
        )


def _validate_results(results: ToyResults) -> None:
    """Raise a ValueError if so many toys have failed, and none has not, that the set-up is at fault."""
    if not all(result.failure for result in results.values()):
        return
    have_all_raised = all(np.isnan(result.values).all() for result in results.values())
    if have_all_raised or len(results) >= _MAX_INITIAL_FAILURES:
        raise ValueError(f"All of the first {len(results)} toys have failed. The first: {results[0].failure}")


def _select_generators(spec: LossSpec, generator: Any) -> Sequence[Any]:
    if generator is None:
        return spec.models
    generators = generator if isinstance(generator, Sequence) else [generator]
    if [set(getattr(pdf, "obs", ())) for pdf in generators] != [set(model.obs) for model in spec.models]:
        raise ValueError(
            f"`generator` needs one PDF for each model, in its variables {[model.obs for model in spec.models]}."
        )
    return generators


def _resolve_values(
    spec: LossSpec, generators: Sequence[Any], floating: Sequence[zfit.Parameter], values: Mapping[Any, float]
) -> tuple[list[tuple[zfit.Parameter, float]], list[tuple[zfit.Parameter, float]]]:
    """Return the `true_values` and the `fixed_values` of `ToyConfig`."""
    owners = [*spec.models, *generators, *spec.constraints]
    params = {id(param): param for owner in owners for param in owner.get_params(floating=None, is_yield=None)}
    values_by_name = {getattr(key, "name", key): float(value) for key, value in values.items()}
    names = list(dict.fromkeys(param.name for param in params.values()))
    if unknown := sorted(set(values_by_name) - set(names)):
        raise ValueError(f"`values` has {unknown}, but the models only the parameters {names}.")

    floating_ids = set(map(id, floating))
    true_values = []
    fixed_values = []
    for key, param in params.items():
        current_value = read_parameter_value(param)
        true_value = values_by_name.get(param.name, current_value)
        if not float(param.lower) <= true_value <= float(param.upper):
            raise ValueError(
                f"`values` has {true_value:g} for {param.name}, whose limits are {float(param.lower):g} and "
                f"{float(param.upper):g}."
            )
        true_values.append((param, true_value))
        if key not in floating_ids and true_value != current_value:
            fixed_values.append((param, current_value))
    return true_values, fixed_values
