"""The PDF of a squared sum of amplitudes."""

from __future__ import annotations

import cmath
from collections.abc import Mapping
from numbers import Complex
from typing import TYPE_CHECKING, Any

import zfit
from zfit.interface import ZfitParameter

from ...phase_spaces.base import as_phase_space
from ..base import Density
from ..unnormalized.base import UnnormalizedDensity
from .amplitudes import Amplitude, AmplitudeSet
from .product import CoherentProduct, Coupling

if TYPE_CHECKING:
    import pandas as pd

    from ...annotations import Obs, Yield
    from ...inference.effects_result import TemplateEffects


class CoherentSum(Density):
    """The squared modulus of a sum of complex amplitudes, each times its coupling, normalised on a phase space.

    An amplitude is evaluated again, at the data and in the interference matrix, only when its own parameters change.
    That also holds in `Efficiency.apply` and in a `FactorisedPDF`. The quadrature resolves each amplitude and each
    interference term, whatever the couplings. The amplitudes are not normalised.

    Args:
        amplitudes: By name, functions that map a `zfit.Data` to one complex value for each point. They may read zfit
            parameters, which become this PDF's. One that has no floating parameter may use NumPy.
        couplings: By the same names: numbers, real zfit parameters, or `zfit.ComplexParameter`s.
        obs: A phase space or a `zfit.Space`.

    Raises:
        ValueError: If the names differ, if an amplitude is not finite, or if its integral cannot be trusted.

    Examples:
        >>> amplitudes = {"flat": lambda data: 1, "wave": lambda data: np.exp(2j * np.pi * data["x"].numpy())}
        >>> coupling = zfit.ComplexParameter.from_polar("wave", 0.5, 0)
        >>> rk.CoherentSum(amplitudes, {"flat": 1, "wave": coupling}, obs=line).pdf([0, 0.5]).numpy().round(6).tolist()
        [1.8, 0.2]
    """

    def __init__(
        self,
        amplitudes: Mapping[str, Amplitude],
        couplings: Mapping[str, Coupling],
        *,
        obs: Obs,
        extended: Yield = None,
        norm: Obs | None = None,
        name: str = "CoherentSum",
        label: str | None = None,
    ) -> None:
        phase_space = as_phase_space(obs)
        _validate_arguments(amplitudes, couplings)
        amplitude_set = AmplitudeSet(amplitudes, phase_space.region)
        ordered_couplings = [couplings[key] for key in amplitudes]
        params = _collect_params(amplitude_set, ordered_couplings)
        super().__init__(phase_space, params=params, extended=extended, norm=norm, name=name, label=label)
        self.coherent_product = CoherentProduct(amplitude_set, ordered_couplings, self.region)
        if not self.coherent_product.read_couplings().numpy().any():
            raise ValueError("All `couplings` are 0, so the sum cannot be normalised. Start at least one elsewhere.")

    def compute_fit_fractions(self, result: zfit.result.FitResult | TemplateEffects) -> pd.DataFrame:
        """Return each amplitude's integral over that of the sum, and the interference terms. Together they are 1.

        The integrals have no efficiency, and cover the whole phase space, vetoes included. A density that the fit
        multiplies this PDF with by `FactorisedPDF`, such as `FourBodyPhaseSpace.flat()`, is a weight in them.

        Args:
            result: A fit result, for the errors from the data; or its `template_effects`, for the corrected values
                with the errors from each sample too.

        Returns:
            A row for each amplitude, then one named "a x b" for each pair. The columns are "value" and "error", and
            with `template_effects` also those of its `impacts`, which add up to "error" in quadrature.

        Raises:
            ValueError: If this PDF is not part of the fit.

        Examples:
            >>> amplitudes = {"flat": lambda data: 1, "odd": lambda data: 3**0.5 * (2 * data["x"] - 1)}
            >>> model = rk.CoherentSum(amplitudes, {"flat": 1, "odd": zfit.Parameter("odd", 0.5)}, obs=line)
            >>> result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, model.sample(10_000)))
            >>> model.compute_fit_fractions(result)["value"].abs().round(1).to_dict()
            {'flat': 0.8, 'odd': 0.2, 'flat x odd': 0.0}
        """
        from ...inference.fit_fractions import compute_fit_fractions

        return compute_fit_fractions(self, result)

    def get_state(self) -> dict[str, Any]:
        raise TypeError("A CoherentSum cannot be stored, as its amplitudes are Python code. Keep it with zfit.dill.")

    def _build_density(self) -> UnnormalizedDensity:
        return self.coherent_product.build_density()

    def _format_description(self) -> str:
        names = ", ".join(self.coherent_product.amplitudes.names)
        return f"{self.label} is the squared sum of the amplitudes {names} in {', '.join(self.obs)}."


def _validate_arguments(amplitudes: Mapping[str, Amplitude], couplings: Mapping[str, Coupling]) -> None:
    if not isinstance(amplitudes, Mapping) or not isinstance(couplings, Mapping):
        raise TypeError("`amplitudes` and `couplings` must be dicts with the amplitudes' names as keys.")
    if not amplitudes or set(amplitudes) != set(couplings):
        raise ValueError(
            f"`amplitudes` and `couplings` need the same names, but have {list(amplitudes)} and {list(couplings)}."
        )
    for name, amplitude in amplitudes.items():
        coupling = couplings[name]
        if not isinstance(name, str) or not callable(amplitude):
            raise TypeError(f"`amplitudes` must map strings to functions, but maps {name!r} to {amplitude!r}.")
        if not isinstance(coupling, ZfitParameter | Complex):
            raise TypeError(f"The coupling of {name!r} must be a number or a zfit parameter, not {coupling!r}.")
        if not isinstance(coupling, ZfitParameter) and not cmath.isfinite(coupling):
            raise ValueError(f"The coupling of {name!r} must be finite, not {coupling}.")


def _collect_params(amplitudes: AmplitudeSet, couplings: list[Coupling]) -> dict[str, zfit.Parameter]:
    """Return the independent parameters by name."""
    coupling_params = [
        coupling.get_params(floating=None, is_yield=None)
        for coupling in couplings
        if isinstance(coupling, ZfitParameter)
    ]
    params: dict[str, zfit.Parameter] = {}
    for group in (*coupling_params, *amplitudes.params):
        for param in group:
            if params.setdefault(param.name, param) is not param:
                raise ValueError(
                    f"Two parameters are named {param.name!r}. Create each once, outside the amplitudes' functions."
                )
    return params
