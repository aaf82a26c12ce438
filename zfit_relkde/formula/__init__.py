"""Formula strings, parsed to a syntax tree and evaluated on arrays or tensors. No text is ever executed as code."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Columns, get_first_column, get_namespace
from .evaluation import evaluate_tree
from .functions import CONSTANTS
from .operators import to_float
from .parsing import MAX_QUOTED_LENGTH, parse_formula


@dataclass(frozen=True)
class Formula:
    """An expression in the syntax of ROOT or pandas. A comparison evaluates to 0 or 1, and NaN is a missing value."""

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"A formula is a string such as 'pt > 1 && eta < 4', not a {type(self.text).__name__}.")
        parse_formula(self.text)

    def get_variables(self, available: Collection[object]) -> tuple[str, ...]:
        """Return the names for which the formula needs values, in the order of their first use.

        A name in `available` takes precedence over a constant, and a column "v[0]" over the element 0 of a column "v".
        """
        variables = []
        for candidates in parse_formula(self.text).column_candidates:
            name = next((candidate for candidate in candidates if candidate in available), candidates[-1])
            if name in available or name not in CONSTANTS:
                variables.append(name)
        return tuple(dict.fromkeys(variables))

    def validate_variables(self, available: Collection[str]) -> None:
        """Raise a ValueError unless the formula can be evaluated on numeric columns with the names `available`."""
        undefined = [name for name in self.get_variables(available) if name not in available]
        if undefined:
            raise ValueError(f"The formula {self.text!r} uses {undefined}, but only {list(available)} are defined.")
        self(dict.fromkeys(available, np.ones(1)))

    def evaluate_exact(self, variables: Mapping[str, Array]) -> Array:
        """Return the value for `variables`, without converting integers and booleans to floats."""
        try:
            with np.errstate(all="ignore"):
                return evaluate_tree(parse_formula(self.text).root, variables)
        except ValueError as error:
            raise ValueError(f"In the formula {self.text[:MAX_QUOTED_LENGTH]!r}: {error}") from None

    def __call__(self, variables: Mapping[str, Array]) -> Array:
        """Return the value for `variables` as float64: a tensor if any of them is one."""
        return to_float(self.evaluate_exact(variables), get_namespace(*variables.values()))


@dataclass(frozen=True, eq=False)
class BoundFormula:
    """A `formula` with values for its parameters, as a function of points."""

    formula: Formula
    params: Mapping[str, Array]

    def __call__(self, columns: Columns) -> Array:
        values = self.formula({**columns, **self.params})
        column = get_first_column(columns)
        return values + get_namespace(column).zeros_like(column)  # broadcasts a constant formula
