"""The labels of a figure's axes."""

from __future__ import annotations

import re

import numpy as np

_UNIT_PATTERN = re.compile(r"\s(?:\[(.+)\]|\((.+)\))\s*$")


def format_count_label(variable_label: str, edges: np.ndarray) -> str:
    """Return a label such as "Events / 2.5 GeV", with the unit that ends `variable_label` in brackets."""
    widths = np.diff(edges)
    if not np.allclose(widths, widths[0], rtol=1e-6, atol=0):
        return "Events / bin"
    match = _UNIT_PATTERN.search(variable_label)
    unit = (match[1] or match[2]) if match else ""
    width = np.format_float_positional(widths[0], precision=3, fractional=False, trim="-")
    quantity = f"{width} {unit}".strip()
    return f"Events / ({quantity})" if "/" in unit else f"Events / {quantity}"
