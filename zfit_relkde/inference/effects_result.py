"""The result of `template_effects`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from zfit.interface import ZfitParameter

from .error_propagation import ErrorBudget, ErrorPropagator, differentiate


class ParameterIndexedArray(np.ndarray):
    """An array whose indices may also be parameters, or their names."""

    names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        def to_index(item: Any) -> Any:
            name = getattr(item, "name", item)
            return self.names.index(name) if isinstance(name, str) else item

        return np.asarray(self)[tuple(map(to_index, key)) if isinstance(key, tuple) else to_index(key)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _index_by_name, (np.asarray(self), self.names)


def _index_by_name(array: np.ndarray, names: Sequence[str]) -> ParameterIndexedArray:
    view = array.view(ParameterIndexedArray)
    view.names = names
    return view


class _ParameterMapping[T](Mapping[Any, T]):
    """A mapping over `keys`, which are parameters or their names. `get_value` takes either."""

    def __init__(self, keys: Sequence[Any], get_value: Callable[[Any], T]) -> None:
        self._keys = keys
        self._get_value = get_value

    def __getitem__(self, key: Any) -> T:
        return self._get_value(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr({getattr(key, "name", key): value for key, value in self.items()})


class TemplateEffects:
    """What `template_effects` returns. Arrays are in the order of the fit's parameters, which also index them.

    A pickled copy keeps all numbers, by name, but not the model.

    Attributes:
        bias: The fitted values minus the corrected ones. It is NaN if no shape keeps the events to estimate it from.
        covariance: What the shapes' samples add to the covariance of the corrected values.
        total_covariance: That, and the part from the fitted data and the constraints.
        models: Those of the fit.
        notes: What could not be estimated, and which parameters lie at a limit.
    """

    def __init__(
        self, propagator: ErrorPropagator, models: Sequence[Any], composed_params: Sequence[Any], notes: tuple[str, ...]
    ) -> None:
        self.models = models
        space = propagator.space
        self._propagator: ErrorPropagator | None = propagator
        self._keys: Sequence[Any] = space.params
        self._names = space.names
        self._limits = space.lower, space.upper
        self._budget = propagator.budget
        self._composed_params = {param.name: param for param in composed_params}
        self._entries = {name: _to_entry(self._budget, index) for index, name in enumerate(space.names)}
        self.bias = _index_by_name(self._budget.bias, space.names)
        self.covariance = _index_by_name(self._budget.template_covariance, space.names)
        self.total_covariance = _index_by_name(self._budget.total_covariance, space.names)
        self.notes = notes

    def __getstate__(self) -> dict[str, Any]:
        for name in self._composed_params:
            self._get_entry(name)
        return vars(self) | {"_propagator": None, "_keys": self._names, "_composed_params": {}, "models": ()}

    @property
    def params(self) -> Mapping[Any, dict[str, float]]:
        """For each parameter, its corrected "value", total "error", "bias", and the shapes' "template_error".

        It takes a parameter or its name, also for composed parameters such as yields.
        """
        return _ParameterMapping(self._keys, self._get_entry)

    def _get_entry(self, key: Any) -> dict[str, float]:
        name = getattr(key, "name", key)
        if name not in self._entries:
            param = key if hasattr(key, "params") and not key.independent else self._composed_params[name]
            if self._propagator is None:
                raise KeyError(name)
            self._entries[name] = _to_entry(self._propagator.propagate(param.value), 0)
        return self._entries[name]

    @property
    def impacts(self) -> pd.DataFrame:
        """Each parameter's error from the "data", from each sample and from each constraint, and its "total".

        They add in quadrature. Samples that share events have one column, as have parameters with a joint constraint.
        """
        return _tabulate_impacts(self._budget).set_axis(self._names)

    def propagate(self, function: Callable[..., Any] | ZfitParameter) -> dict[str, Any]:
        """Return the corrected value and the errors of any function of the parameters.

        Args:
            function: A composed parameter; a function without arguments that reads parameters and PDFs; or one of a
                mapping from the parameters, or their names, to numbers. It returns a number or an array. If it
                evaluates an estimated shape, that shape's error is included, and it must compute with tensors.

        Returns:
            The keys of `params`; the "data_error", from the data and the constraints; and the "impacts" by source.

        Raises:
            ValueError: If `function` evaluates a shape but is not differentiable in it, or if it reads the
                parameters of a pickled result.

        Examples:
            >>> fraction = zfit.Parameter("fraction", 0.3, 0, 1)
            >>> model = zfit.pdf.SumPDF([zfit.pdf.Gauss(0.5, 0.05, obs=line.space), pdf], fraction)
            >>> effects = rk.template_effects(rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(5000))))
            >>> round(effects.propagate(lambda values: 1 - values["fraction"])["value"], 1)
            0.7
        """
        if isinstance(function, ZfitParameter):
            function = function.value
        shapes = []

        def call(*arguments: Any) -> Any:
            result = function(*arguments)
            result = tf.stack(result) if isinstance(result, list | tuple) and any(map(tf.is_tensor, result)) else result
            shapes.append(np.shape(result))
            return result

        if self._propagator is not None:
            space = self._propagator.space
            takes_values = _has_required_argument(function)
            budget = self._propagator.propagate(
                lambda: call(self._bind(space.read_point())) if takes_values else call()
            )
        elif _has_required_argument(function):
            derivatives = differentiate(lambda point: np.ravel(call(self._bind(point))), self._budget, *self._limits)
            budget = self._budget.transform(*derivatives)
        else:
            raise ValueError("A pickled result has no model. Pass a function of a mapping from names to values.")
        impacts = _tabulate_impacts(budget)
        if shapes[0] in ((), (1,)):
            entry: dict[str, Any] = _to_entry(budget, 0) | {"impacts": impacts.iloc[0].rename(None)}
        else:
            rows = pd.DataFrame([_to_entry(budget, index) for index in range(len(budget.values))])
            entry = {key: rows[key].to_numpy().reshape(shapes[0]) for key in rows} | {"impacts": impacts}
        return entry | {"data_error": abs(entry["error"] ** 2 - entry["template_error"] ** 2) ** 0.5}

    def _bind(self, point: np.ndarray) -> Mapping[Any, Any]:
        """Return the values in `point` by parameter or name. A composed parameter is read from zfit."""
        values = dict(zip(self._names, point, strict=True))

        def get_value(key: Any) -> Any:
            name = getattr(key, "name", key)
            return values[name] if name in values else self._composed_params[name].value()

        return _ParameterMapping(self._names, get_value)

    def __str__(self) -> str:
        lines = [f"{'parameter':16}" + "".join(f"{key:>15}" for key in self._entries[self._names[0]])]
        for name in self._names:
            cells = ("not estimated" if np.isnan(value) else f"{value:.6g}" for value in self._entries[name].values())
            lines.append(f"{name:16}" + "".join(f"{cell:>15}" for cell in cells))
        return "\n".join([*lines, *self.notes])


def _has_required_argument(function: Callable[..., Any]) -> bool:
    arguments = inspect.signature(function).parameters.values()
    return any(
        argument.default is argument.empty and argument.kind <= argument.POSITIONAL_OR_KEYWORD for argument in arguments
    )


def _to_entry(budget: ErrorBudget, index: int) -> dict[str, float]:
    return {
        "value": float(budget.values[index]),
        "error": float(np.sqrt(budget.total_covariance[index, index])),
        "bias": float(budget.bias[index]),
        "template_error": float(np.sqrt(abs(budget.template_covariance[index, index]))),
    }


def _tabulate_impacts(budget: ErrorBudget) -> pd.DataFrame:
    sources = [("data", budget.data), *budget.samples.items(), *budget.constraints.items()]
    names, covariances = zip(*sources, ("total", budget.total_covariance), strict=True)
    errors = np.sqrt(np.maximum([covariance.diagonal() for covariance in covariances], 0))
    return pd.DataFrame(errors.T, columns=list(names))
