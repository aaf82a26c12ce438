"""NumPy random number generators that follow zfit's seed."""

from __future__ import annotations

import numpy as np
import zfit

from ..numerics.arrays import Array, RandomGenerator

_SEED_RANGE = 2.0**52  # the mantissa of a float64


def create_rng(seed: int | None) -> RandomGenerator:
    """Return a generator for `seed`. For None, zfit's generator draws the seed, so `zfit.settings.set_seed` applies."""
    if seed is None:
        return create_rng_from_uniform(zfit.z.random.uniform([]))
    return np.random.default_rng(seed)


def create_rng_from_uniform(uniform: Array) -> RandomGenerator:
    """Return a generator that is seeded by `uniform`, a scalar in [0, 1)."""
    return np.random.default_rng(int(uniform * _SEED_RANGE))
