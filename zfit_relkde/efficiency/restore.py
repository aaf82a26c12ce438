"""The efficiency or ratio that a stored density stands for."""

from __future__ import annotations

from ..pdfs.base import Density
from .algebra import iter_operands
from .efficiency import Efficiency
from .estimate import EfficiencyPDF
from .ratio import Ratio


def restore_efficiency(density: Density) -> Efficiency | Ratio:
    """Return the efficiency whose `density` attribute is `density`. It is a `Ratio` if all its operands are."""
    if all(isinstance(operand, EfficiencyPDF) and operand.is_ratio for operand in iter_operands(density)):
        return Ratio._wrap_density(density)
    return Efficiency._wrap_density(density)
