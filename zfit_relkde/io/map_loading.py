"""Loads stored densities and efficiencies without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .archive import Archive, open_archive
from .codec import Decoder
from .maps import Map

if TYPE_CHECKING:
    from ..annotations import FilePath


def load_map(path: FilePath) -> Map:
    """Load a file of `save` as a NumPy function, at the stored values of any parameters. It imports no TensorFlow.

    It serves `RelativeKDE`, `AdaptiveKDE`, `PolynomialPDF`, `ClassifierPDF`, `GridPDF`, formulas, products, slices and
    projections of these, and efficiencies.
    A file of format 1 needs TensorFlow until it is loaded and saved again.

    Args:
        path: The file.

    Returns:
        A function of points, with `obs` and `inside`.

    Raises:
        ValueError: If the file is damaged, or its shape needs TensorFlow. The message says what to do.

    Examples:
        >>> rk.save(efficiency, "efficiency.rkde")
        >>> rk.load_map("efficiency.rkde")({"x": [0.5], "y": [0.3]}).round(1).tolist()
        [0.5]
    """
    with open_archive(path) as archive:
        if "result" not in archive.manifest and isinstance(archive.manifest.get("integrals"), list):
            raise ValueError(f"The file {archive.name} holds a whole model, and not one density. Open it with `load`.")
        with archive.report_damage():
            stored_map = _decode_map(archive)
    if stored_map is None:
        raise ValueError(
            f"The density in {archive.name} can only be evaluated with TensorFlow. Open it with `load`, or tabulate it "
            "once and save that: rk.save(rk.GridPDF.from_pdf(rk.load(path)), other_path)."
        )
    return stored_map


def _decode_map(archive: Archive) -> Map | None:
    if archive.version == 1:
        from .models import build_map, restore_model  # it imports TensorFlow

        return build_map(restore_model(archive, ()))
    stored_map = Decoder(archive).decode(archive.manifest["result"])
    if stored_map is not None:
        # Some damage shows only on evaluation.
        with np.errstate(all="ignore"):
            stored_map.function({axis.name: axis.make_nodes(3) for axis in stored_map.region.axes})
    return stored_map
