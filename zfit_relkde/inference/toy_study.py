"""The results of a toy study."""

from __future__ import annotations

import numpy as np
import pandas
import zfit

from ..compat.parameters import restore_parameters
from .toy_execution import ToyResults
from .toy_fitter import ToyFitter

_COLUMNS = ["toy", "parameter", "true", "value", "error", "valid", "at_limit", "failure"]


class ToyStudy:
    """What `toys` returns. Printing it gives the `summary`, and counts the fits that failed or lie at a limit."""

    table: pandas.DataFrame
    """One row for each toy and parameter: `toy`, `parameter`, `true`, `value`, `error`, `valid`, whether the fit put
    the parameter `at_limit`, and the reason for any `failure`."""

    def __init__(self, fitter: ToyFitter, results: ToyResults) -> None:
        self._fitter = fitter
        names = [param.name for param in fitter.config.params]
        rows = []
        is_usable = []
        for toy_index, result in sorted(results.items()):
            entries = zip(names, fitter.true_point, result.values, result.errors, result.at_limit, strict=True)
            for *entry, at_limit in entries:
                rows.append((toy_index, *entry, not result.failure, at_limit, result.failure))
                # At a limit Minuit's error means nothing, whereas the corrected value and error ignore the limit.
                is_usable.append(not result.failure and (result.is_corrected or not at_limit))
        self.table = pandas.DataFrame(rows, columns=_COLUMNS)
        self._is_usable = np.array(is_usable, bool)

    @property
    def pulls(self) -> dict[str, np.ndarray]:
        """Of the valid fits, by parameter. A value at its limit is left out, unless it is corrected."""
        return {name: (offsets / errors).to_numpy() for name, (offsets, errors) in self._group_offsets().items()}

    @property
    def summary(self) -> pandas.DataFrame:
        """By parameter: the bias, the pulls' mean and width, and the coverage of one error, each with its error."""
        rows = {}
        for name, (offsets, errors) in self._group_offsets().items():
            pulls = offsets / errors
            coverage = (pulls.abs() < 1).mean()
            root_count = np.sqrt(max(len(pulls), 1))
            rows[name] = {
                "bias": offsets.mean(),
                "bias error": offsets.std() / root_count,
                "pull mean": pulls.mean(),
                "pull mean error": pulls.std() / root_count,
                "pull width": pulls.std(),
                "pull width error": pulls.std() / root_count / np.sqrt(2),
                "coverage": coverage,
                "coverage error": np.sqrt(coverage * (1 - coverage)) / root_count,
            }
        return pandas.DataFrame.from_dict(rows, orient="index")

    def data(self, toy: int) -> list[zfit.Data]:
        """Return one toy's data, for each model of the loss."""
        with restore_parameters(self._fitter.all_params):
            pairs = zip(self._fitter.config.spec.channels, self._fitter.draw_data(toy), strict=True)
        return [channel.to_zfit_data(data) for channel, data in pairs]

    def _group_offsets(self) -> dict[str, tuple[pandas.Series, pandas.Series]]:
        """Return by parameter the usable fits' offsets from the truth, and their errors."""
        groups = {}
        for name in self.table["parameter"].unique():
            rows = self.table[self._is_usable & (self.table["parameter"] == name)]
            groups[name] = (rows["value"] - rows["true"], rows["error"])
        return groups

    def __str__(self) -> str:
        failures = self.table.groupby("toy")["failure"].first()
        failure_counts = failures[failures != ""].value_counts()
        summary = self.summary
        lines = [f"{len(failures)} toys, of which {failure_counts.sum()} failed"]
        lines += [f"  {count}: {reason}" for reason, count in failure_counts.items()]
        lines.append(f"{'parameter':16}" + "".join(f"{key:>22}" for key in summary.columns[::2]))
        for name, row in summary.iterrows():
            cells = (f"{value:.3g} +- {error:.2g}" for value, error in row.to_numpy().reshape(-1, 2))
            lines.append(f"{name:16}" + "".join(f"{cell:>22}" for cell in cells))
        for name, rows in self.table[self.table["at_limit"].astype(bool)].groupby("parameter", sort=False):
            treatment = "are corrected past it" if self._is_usable[rows.index].any() else "are left out above"
            lines.append(f"{name} was fitted at a limit in {len(rows)} toys, which {treatment}.")
        return "\n".join(lines)
