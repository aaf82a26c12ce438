"""Validation of user arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .lazy_imports import is_instance


def validate_integer(value: object, name: str, minimum: int, maximum: int | None = None, maximum_unit: str = "") -> int:
    """Return the argument `name` as an int, or raise unless `minimum <= value <= maximum`.

    `maximum_unit` says in the error message what `maximum` counts, such as "events".
    """
    upper_bound = math.inf if maximum is None else maximum
    if isinstance(value, int | np.integer) and minimum <= value <= upper_bound:
        return int(value)
    if maximum is None:
        valid_range = f"from {minimum} up"
    elif maximum_unit:
        valid_range = f"from {minimum} to the {maximum} {maximum_unit}"
    else:
        valid_range = f"from {minimum} to {maximum}"
    raise ValueError(f"`{name}` must be a whole number {valid_range}, not {value!r}.")


def broadcast_per_axis(value: Any, obs: tuple[str, ...], name: str) -> list[Any]:
    """Return one entry per variable in `obs` from the argument `name`: a scalar, a sequence, or a dict by variable."""
    if isinstance(value, Mapping):
        if set(value) != set(obs):
            raise ValueError(f"`{name}` has entries for {list(value)}, but the variables are {obs}.")
        return [value[variable] for variable in obs]
    if _is_scalar(value):
        return [value] * len(obs)
    if len(value) != len(obs):
        raise ValueError(f"`{name}` has {len(value)} entries, but needs one, or one for each of {obs}.")
    return list(value)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str) or is_instance(value, "zfit.interface", "ZfitParameter"):
        return True
    return not isinstance(value, Sequence) and np.ndim(value) == 0


def validate_scales(scale: Any, obs: tuple[str, ...]) -> np.ndarray:
    """Return the argument `scale` as one positive, finite float per variable in `obs`."""
    scales = np.array(broadcast_per_axis(scale, obs, "scale"), float)
    if not np.all((scales > 0) & np.isfinite(scales)):
        raise ValueError(f"`scale` must be positive and finite, not {scale!r}.")
    return scales


def split_categories(pdf: Any, data: Any, weights: Any) -> list[tuple[Any, Any, Any]]:
    """Return the model, the data and the weights of each category. There are several if `pdf` is a list of models."""
    if not isinstance(pdf, list | tuple):
        return [(pdf, data, weights)]
    if not pdf:
        raise ValueError("The list of models is empty.")
    datasets = [None] * len(pdf) if data is None else data
    category_weights = [weights] * len(pdf) if weights is None or isinstance(weights, str) else weights
    for name, entries in (("data", datasets), ("weights", category_weights)):
        if not isinstance(entries, list | tuple) or len(entries) != len(pdf):
            raise ValueError(f"`{name}` must be a list with one entry for each of the {len(pdf)} models.")
    return list(zip(pdf, datasets, category_weights, strict=True))
