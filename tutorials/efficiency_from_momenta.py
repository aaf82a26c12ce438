"""From the momenta of simulated B -> K K K decays in a ROOT file to a stored efficiency map.

    python tutorials/efficiency_from_momenta.py

By default it makes its own file of phase-space decays. Any tree with H1_PX ... H3_PZ in MeV will do:

    python tutorials/efficiency_from_momenta.py PhaseSpaceSimulation.root:PhaseSpaceTree
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import uproot
from common import create_parser, save_figure

import zfit_relkde as rk

M_B = 5279.34
M_K = 493.677
DALITZ = rk.DalitzPhaseSpace(("m2_12", "m2_23"), mother=M_B / 1000, daughters=[M_K / 1000] * 3)


def estimate_efficiency(tree: str) -> rk.Efficiency:
    energies = {f"H{i}_E": f"sqrt(H{i}_PX^2 + H{i}_PY^2 + H{i}_PZ^2 + {M_K}^2)" for i in "123"}
    masses = {}
    for i, j in ("12", "23"):
        squares = [f"(H{i}_{component} + H{j}_{component})^2" for component in ("E", "PX", "PY", "PZ")]
        masses[f"m2_{i}{j}"] = f"({' - '.join(squares)}) / 1e6"
    return rk.Efficiency(rk.with_columns(tree, energies | masses), obs=DALITZ)


def write_simulation(path: Path, event_count: int = 50_000) -> str:
    """Write decays at rest in the x-y plane to `path`, and return the location of the tree."""
    s12, s23 = 1e6 * rk.UniformPDF(obs=DALITZ).sample(event_count).to_numpy().T
    e1, e3 = ((M_B**2 + M_K**2 - s) / (2 * M_B) for s in (s23, s12))
    p1, p2, p3 = (np.sqrt(energy**2 - M_K**2) for energy in (e1, M_B - e1 - e3, e3))
    p3_x = (p2**2 - p1**2 - p3**2) / (2 * p1)
    first = np.array([p1, 0 * p1, 0 * p1])
    third = np.array([p3_x, np.sqrt(np.maximum(p3**2 - p3_x**2, 0)), 0 * p1])
    kaons = {"H1": first, "H2": -first - third, "H3": third}
    columns = {
        f"{kaon}_P{axis}": p for kaon, momentum in kaons.items() for axis, p in zip("XYZ", momentum, strict=True)
    }
    with uproot.recreate(path) as file:
        file.mktree("PhaseSpaceTree", dict.fromkeys(columns, float)).extend(columns)
    return f"{path}:PhaseSpaceTree"


def main() -> None:
    parser = create_parser(__file__, __doc__)
    parser.add_argument("tree", nargs="?", help="file.root:tree")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        efficiency = estimate_efficiency(options.tree or write_simulation(Path(directory) / "simulation.root"))
    path = Path(options.output).with_suffix(".rkde")
    rk.save(efficiency, path)

    values = rk.load(path)(rk.UniformPDF(obs=DALITZ).sample(20_000))
    print(f"{efficiency}\nSaved {path}. The map has mean {values.mean():.3f} and varies by {values.std():.1%} (RMS).")
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    rk.plot.map2d(efficiency, ax=axes[0], vmin=0.8, vmax=1.2)
    rk.plot.projection(efficiency, ax=axes[1])
    save_figure(figure, options)


if __name__ == "__main__":
    main()
