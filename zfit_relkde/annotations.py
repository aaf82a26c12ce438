"""The types of public arguments. Only type checkers and the reference import this."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Protocol, TypedDict

import numpy as np
import zfit
from numpy.typing import ArrayLike

from .compat.internals import BaseConstraint
from .data.sources import WithColumns
from .efficiency.base import BaseEfficiency
from .phase_spaces.base import PhaseSpace


class Histogram(Protocol):
    """Such as a `hist.Hist`, or uproot's TH2."""

    def values(self) -> np.ndarray: ...


class Classifier(Protocol):
    def predict_proba(self, features: np.ndarray, /) -> np.ndarray: ...


type FilePath = str | os.PathLike[str]
type Obs = PhaseSpace | zfit.Space
type Names = str | Sequence[str]
type PerVariable[T] = T | Sequence[T] | Mapping[str, T] | np.ndarray
type Value = float | zfit.interface.ZfitParameter
type Yield = bool | Value | None
type Points = ArrayLike | Mapping[str, ArrayLike] | zfit.Data
type Sample = Points | FilePath | Histogram | WithColumns | Iterable[Sample]
type Weights = ArrayLike | str | None
type Variation = ArrayLike | str | zfit.interface.ZfitPDF
type SystematicPairs = Mapping[zfit.interface.ZfitParameter, tuple[Variation, Variation]]
type BinEdges = PerVariable[int | ArrayLike] | None
type Storable = zfit.interface.ZfitPDF | BaseEfficiency | zfit.interface.ZfitParameter | BaseConstraint
type Stored = Storable | Sequence[Stored] | Mapping[str, Stored]
type KernelName = Literal["epanechnikov", "gaussian"]


class PDFOptions(TypedDict, total=False):
    """The arguments that every zfit PDF takes."""

    extended: Yield
    norm: Obs | None
    name: str
    label: str | None


class HistogramOptions(PDFOptions, total=False):
    """How a histogram is read."""

    interpolation: Literal["nearest", "linear", "cubic"]
    mean: bool
    empty: Literal["zero", "interpolate"] | None
    errors: bool
