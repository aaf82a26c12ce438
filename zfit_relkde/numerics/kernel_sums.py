"""Unbinned kernel sums in the unit cube. They skip distant kernels, and need memory only for input and output."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from ..utils.threads import run_in_threads
from .kernels import Gaussian, Kernel

# A task cannot be interrupted, so it must finish within a fraction of a second.
_PAIRS_PER_TASK = 2**26
_MIN_POINTS_PER_TASK = 8
_MAX_POINTS_PER_TASK = 1024


class _KernelBlocks(NamedTuple):
    """The kernels in spatially compact blocks."""

    order: np.ndarray
    """The permutation that sorts the kernels into blocks."""
    centers: np.ndarray
    """(blocks, axes, kernels)."""
    boxes: np.ndarray
    """(blocks, 2, axes): the corners of each block's bounding box, which includes the supports if they are known."""


@dataclass(frozen=True, eq=False)
class KernelSet:
    """Normalized kernels at `centers[kernel, axis]`.

    `matrices[kernel, axis, axis]` are the bandwidth matrices, whose diagonals are the squared bandwidths. If it is
    None, they are an argument of `compute_sums`.
    """

    kernel: Kernel
    centers: np.ndarray
    periodic: tuple[bool, ...]
    matrices: np.ndarray | None = None

    def compute_sums(
        self,
        points: np.ndarray,
        weights: np.ndarray,
        matrices: np.ndarray | None = None,
        power: int = 1,
        derivative_count: int = 0,
    ) -> np.ndarray:
        """Return the sum of `weights * kernel**power` at `points[point, axis]`, with its derivatives.

        `matrices` is one bandwidth matrix for all points, or one per point. The result has the shape
        (points, 1 + n + n^2) for n = `derivative_count`: the value, the gradient and the flattened Hessian. The n
        variables are the point's coordinates, followed by the log bandwidths at constant kernel normalization.
        """
        from .kernel_loops import accumulate_kernels

        ndim = len(self.periodic)
        blocks = self._blocks
        point_order = _compute_spatial_order(points)
        points = points[point_order]
        weights = weights[blocks.order]
        margins = np.zeros(points.shape)
        point_precisions = np.empty((0, ndim, ndim))
        if matrices is None:
            precisions, kernel_normalizations = self._precisions_and_normalizations
            weights = weights * kernel_normalizations**power
            normalizations = np.ones(1)
        else:
            matrices = matrices[None] if matrices.ndim == 2 else matrices[point_order]
            inverses, normalizations = self._compute_precisions_and_normalizations(matrices)
            margins = margins + self._compute_support_radii(matrices)
            precisions = _split_into_blocks(inverses[:1])
            if len(inverses) > 1:
                point_precisions = inverses
        weights = _split_into_blocks(weights, "constant")

        sums = np.zeros((len(points), 1 + derivative_count + derivative_count**2))
        gaussian_radius = self.kernel.support_radius if isinstance(self.kernel, Gaussian) else 0.0
        shifts = self._list_periodic_shifts(margins)
        pairs_per_point = len(self.centers) * (1 + derivative_count**2)
        batch_size = int(np.clip(_PAIRS_PER_TASK // pairs_per_point, _MIN_POINTS_PER_TASK, _MAX_POINTS_PER_TASK))

        def accumulate_batch(start: int) -> None:
            batch = slice(start, start + batch_size)
            for shift in shifts:
                accumulate_kernels(
                    sums[batch],
                    (0,) * ndim,
                    points[batch] + shift,
                    margins[batch],
                    blocks.centers,
                    blocks.boxes,
                    weights,
                    precisions,
                    point_precisions[batch],
                    gaussian_radius,
                    power,
                    derivative_count,
                )

        run_in_threads([partial(accumulate_batch, start) for start in range(0, len(points), batch_size)])
        sums[point_order] = sums * normalizations[:, None] ** power
        return sums

    @cached_property
    def _blocks(self) -> _KernelBlocks:
        order = _compute_spatial_order(self.centers)
        centers = _split_into_blocks(self.centers[order])
        radii = 0.0 if self.matrices is None else _split_into_blocks(self._compute_support_radii(self.matrices)[order])
        boxes = np.stack([(centers - radii).min(axis=-1), (centers + radii).max(axis=-1)], axis=1)
        return _KernelBlocks(order, centers, boxes)

    @cached_property
    def _precisions_and_normalizations(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of `self.matrices` in the order of `_blocks`, with the precisions split into blocks."""
        assert self.matrices is not None
        precisions, normalizations = self._compute_precisions_and_normalizations(self.matrices[self._blocks.order])
        return _split_into_blocks(precisions), normalizations

    def _compute_precisions_and_normalizations(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the inverse of each bandwidth matrix, and the value of its normalized kernel at the center."""
        volumes = np.sqrt(np.linalg.det(matrices)) * self.kernel.get_volume(len(self.periodic))
        return np.linalg.inv(matrices), 1 / volumes

    def _compute_support_radii(self, matrices: np.ndarray) -> np.ndarray:
        """Return the half-widths of the bounding box of each kernel's support, as (matrices, axes)."""
        return self.kernel.support_radius * np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))

    def _list_periodic_shifts(self, margins: np.ndarray) -> list[tuple[int, ...]]:
        """Return the integer translations to all periodic images of the unit cube that a kernel can overlap."""
        boxes = self._blocks.boxes
        box_overhangs = np.maximum(-boxes.min(axis=(0, 1)), boxes.max(axis=(0, 1)) - 1)
        overhangs = box_overhangs + margins.max(axis=0, initial=0)
        axis_shifts = []
        for overhang, is_periodic in zip(overhangs, self.periodic, strict=True):
            max_shift = math.ceil(overhang + 1e-9) if is_periodic else 0
            axis_shifts.append(range(-max_shift, max_shift + 1))
        return list(itertools.product(*axis_shifts))


def _compute_spatial_order(points: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts `points` as the leaves of a k-d tree, so that neighbors are adjacent."""
    from scipy.spatial import cKDTree

    return cKDTree(points, compact_nodes=False).indices if len(points) else np.zeros(0, int)


def _split_into_blocks(array: np.ndarray, pad_mode: Literal["edge", "constant"] = "edge") -> np.ndarray:
    """Return `array[kernel, ...]` as [block, ..., kernel in block]. `np.pad` fills the last block, by `pad_mode`."""
    from .kernel_loops import BLOCK_SIZE

    pad_widths = [(0, -len(array) % BLOCK_SIZE)] + [(0, 0)] * (array.ndim - 1)
    blocks = np.pad(array, pad_widths, pad_mode).reshape(-1, BLOCK_SIZE, *array.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1))
