"""Figures of any zfit PDF or efficiency. They need the extra `plot`. Each function returns the axes that it drew in."""

from .impact_bars import impacts
from .legendre_moments import moments
from .limit_curves import limit
from .maps import map2d, pulls2d
from .projections import projection
from .slice_curves import slices
from .toy_pulls import toys

__all__ = ["impacts", "limit", "map2d", "moments", "projection", "pulls2d", "slices", "toys"]
