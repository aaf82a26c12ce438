"""The command line that the tutorials share."""

from __future__ import annotations

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import zfit


def create_parser(script: str, description: str) -> argparse.ArgumentParser:
    """Return the argument parser for `script`, and seed zfit so that each run prints the same numbers."""
    zfit.settings.set_seed(1)
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", default=f"{Path(script).stem}.png", help="where to save the figure")
    return parser


def save_figure(figure: plt.Figure, options: argparse.Namespace) -> None:
    figure.savefig(options.output, dpi=100)
    plt.close(figure)
    print(f"Saved {options.output}")
