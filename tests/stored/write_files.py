"""Write regression files for what is new in the current format version. Run this script once for each version."""

import json
from pathlib import Path

import numpy as np
import zfit

import zfit_relkde as rk
from zfit_relkde.io import schema
from zfit_relkde.io.archive import FORMAT_VERSION
from zfit_relkde.io.models import build_map

zfit.settings.set_seed(0)
rng = np.random.default_rng(0)
line = rk.OneDimPhaseSpace("x", 0, 1)
plane = line * rk.OneDimPhaseSpace("y", 0, 1)
sample = {"x": rng.random(3000), "y": rng.random(3000), "u": rng.random(3000), "w": rng.normal(1, 0.8, 3000)}
signed_options = {"cut": "u < 0.3 + 0.6 * x * x", "weights": "w", "generated_weights": "w"}
systematics = {
    zfit.Parameter("weights", 0.7): (0.9, "w * (1 + x * x)"),
    zfit.Parameter("shape", -1.5): (rk.FormulaPDF("1 + x / 5", obs=line), 1.1),
}

MODELS = {
    "signed_efficiency": rk.Efficiency(sample, sample, obs=plane, bins=13, independent=False, **signed_options),
    "default_ratio": rk.Ratio(rng.beta(2, 2, 1000), sample, obs=line, bins=65),
    "systematics": rk.RelativeKDE(sample, obs=line, weights="w", bandwidth=0.3, systematics=systematics, extended=True),
    "neighbours": rk.NearestNeighbourPDF(rng.random(100).round(2), obs=line, seed=3),
}

directory = Path(__file__).parent / f"v{FORMAT_VERSION}"
directory.mkdir()
values = {}
for name, model in MODELS.items():
    rk.save(model, directory / f"{name}.rkde")
    points = rk.UniformPDF(obs=model.phase_space).sample(3).to_numpy()
    evaluate = model if isinstance(model, rk.BaseEfficiency) else model.pdf
    values[name] = {
        "points": points.tolist(),
        "values": np.array(evaluate(points)).tolist(),
        "is_map": build_map(model) is not None,
    }
(directory / "values.json").write_text(json.dumps(values) + "\n")

keys = {name: sorted(kind.python_names) for name, kind in schema.ALL_KINDS.items()}
(directory / "keys.json").write_text(json.dumps(keys) + "\n")
