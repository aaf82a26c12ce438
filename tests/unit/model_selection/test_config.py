import ast
import inspect
from dataclasses import fields
from typing import get_args

import pytest

from zfit_relkde.model_selection.candidates import FIRST_PASS, SECOND_PASS
from zfit_relkde.model_selection.config import CandidateName, SelectionConfig, get_for_dimensions


def test_every_constant_states_its_origin():
    body = ast.parse(inspect.getsource(SelectionConfig)).body[0].body
    docstrings = {
        node.target.id: body[index + 1].value.value
        for index, node in enumerate(body)
        if isinstance(node, ast.AnnAssign)
    }
    for field in fields(SelectionConfig):
        if field.name != "disabled":
            assert docstrings[field.name].startswith(("Derived", "Cost limit", "Tuned", "Heuristic")), field.name


def test_every_candidate_has_a_switch():
    assert [candidate.name for candidate in (*FIRST_PASS, *SECOND_PASS)] == list(get_args(CandidateName.__value__))


def test_unknown_switch_is_rejected():
    with pytest.raises(ValueError, match=r"`disabled` holds \['ridges'\].*ridge_search"):
        SelectionConfig(disabled=frozenset({"ridges"}))


def test_last_value_holds_for_higher_dimensions():
    assert [get_for_dimensions(("a", "b"), dimensions) for dimensions in (1, 2, 5)] == ["a", "b", "b"]
