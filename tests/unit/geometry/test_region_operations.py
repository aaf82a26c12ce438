"""Factorizing, slicing, clipping and renaming regions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from zfit_relkde.formula import Formula
from zfit_relkde.geometry.constraints import FormulaCut, Veto
from zfit_relkde.geometry.region import Region
from zfit_relkde.geometry.renaming import rename_variables
from zfit_relkde.numerics.grid import Axis

CUBE = Region(tuple(Axis(name, 0.0, 1.0) for name in "xyz"))
PRISM = CUBE.add_constraints(Veto(("x", "z"), 1.0, np.inf, (1.0, 1.0)))  # x + z <= 1


def test_factorize_separates_variables_that_nothing_couples():
    assert [block.obs for block in CUBE.factorize()] == [("x",), ("y",), ("z",)]
    assert [block.obs for block in PRISM.factorize()] == [("x", "z"), ("y",)]
    assert [block.obs for block in PRISM.factorize([("y", "z")])] == [("x", "y", "z")]


def test_drop_axes_removes_the_constraints_on_them():
    assert PRISM.drop_axes(["y"]).constraints == PRISM.constraints
    assert PRISM.drop_axes(["z"]) == CUBE.select_axes(["x", "y"])


def test_slice_keeps_the_constraints_that_involve_a_fixed_variable():
    sliced_region = PRISM.slice_at({"z": 0.75})
    points = {"x": np.array([0.2, 0.3]), "y": np.array([0.5, 0.5])}
    assert_array_equal(sliced_region.contains(points), [True, False])
    with pytest.raises(ValueError, match="outside the phase space"):
        PRISM.slice_at({"z": 2.0})


def test_clipped_axis_is_no_longer_periodic():
    circle = Region((Axis("phi", 0.0, 6.0, periodic=True),))
    assert circle.clip_to_bounds({"phi": (-1.0, 7.0)}) == circle
    assert circle.clip_to_bounds({"phi": (1.0, 7.0)}).axes == (Axis("phi", 1.0, 6.0),)


def test_boundary_values_include_only_vetoes_in_one_variable():
    region = PRISM.add_constraints(Veto(("x",), 0.2, 0.3))
    assert region.boundary_values == {"x": [0.0, 1.0, 0.2, 0.3], "y": [0.0, 1.0], "z": [0.0, 1.0]}


def test_renaming_replaces_entire_identifiers_in_formulas():
    region = CUBE.add_constraints(FormulaCut(("x", "y"), Formula("exp(x) > 2 * y")))
    renamed_region = rename_variables(region, {"x": "y", "y": "x"})
    assert renamed_region.obs == ("y", "x", "z")
    assert renamed_region.constraints[0].formula.text == "exp(y) > 2 * x"
