"""Evaluation of a formula's syntax tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..numerics.arrays import Array, get_namespace
from ..utils.lazy_imports import is_tensor, tf
from .functions import CONSTANTS
from .operators import OPERATORS, as_operand, select_where, to_float
from .parsing import Node


def evaluate_tree(node: Node, variables: Mapping[str, Array]) -> Array:
    """Return the value of `node` as an operand (see `operators`). `variables` may include jagged Awkward arrays."""
    return _require_flat(_evaluate_node(node, variables), node)


def _evaluate_node(root: Node, variables: Mapping[str, Array]) -> Array:
    """Return the value of `root`, which may be jagged.

    First operands are visited in a loop, so that a long chain such as `a && b && c` needs no recursion.
    """
    ancestors = []
    node = root
    while node.operands and not _is_variable(node, variables):
        ancestors.append(node)
        node = node.operands[0]
    value = _evaluate_leaf(node, variables)
    for ancestor in reversed(ancestors):
        value = _apply_operation(ancestor, value, variables)
    return value


def _is_variable(node: Node, variables: Mapping[str, Array]) -> bool:
    return bool(node.column_candidates) and node.column_candidates[0] in variables


def _evaluate_leaf(node: Node, variables: Mapping[str, Array]) -> Array:
    if node.column_candidates:
        name = node.column_candidates[0]
        value = variables[name] if name in variables else CONSTANTS[name]
        return value if _is_jagged(value) else as_operand(value)
    return as_operand(node.value() if node.operation == "call" else node.value)


def _apply_operation(node: Node, first_value: Array, variables: Mapping[str, Array]) -> Array:
    """Return the value of `node`, whose first operand has the value `first_value`."""
    first_operand, *other_operands = node.operands
    if node.operation == "subscript":
        return _take_elements(first_value, evaluate_tree(other_operands[0], variables), first_operand)
    first_value = _require_flat(first_value, first_operand)
    if node.operation == "?":
        true_branch, false_branch = other_operands
        if_true = evaluate_tree(true_branch, _mask_gradients(variables, first_value, branch=True))
        if_false = evaluate_tree(false_branch, _mask_gradients(variables, first_value, branch=False))
        return select_where(first_value, if_true, if_false)
    function = node.value if node.operation == "call" else OPERATORS[node.operation]
    return function(first_value, *[evaluate_tree(operand, variables) for operand in other_operands])


def _is_jagged(value: Any) -> bool:
    """Return whether `value` is an Awkward array with a vector per event, without importing Awkward."""
    return hasattr(type(value), "layout") and value.ndim > 1


def _require_flat(value: Array, node: Node) -> Array:
    """Return `value`, the value of `node`, or raise if it is jagged."""
    if _is_jagged(value):
        name = node.column_candidates[0] if node.column_candidates else "v"
        raise ValueError(f"{name!r} is jagged: it holds several numbers for each event. Select one, as in {name}[0].")
    return value


def _take_elements(vectors: Any, index: np.ndarray, node: Node) -> Array:
    """Return `vectors[event][index[event]]`. A negative index counts from the end, and one out of range gives NaN."""
    import awkward as ak

    if not _is_jagged(vectors):
        name = node.column_candidates[0] if node.column_candidates else "A value"
        raise ValueError(f"{name!r} is not a vector, so it cannot be indexed.")
    vectors = ak.from_regular(ak.fill_none(vectors, [], axis=0), axis=1)
    lengths = ak.to_numpy(ak.num(vectors, axis=1))
    index = np.trunc(to_float(index))
    index_from_start = np.where(index < 0, index + lengths, index + np.zeros(len(vectors)))
    elements = ak.firsts(vectors[ak.local_index(vectors, axis=1) == index_from_start], axis=1)
    return elements if elements.ndim > 1 else as_operand(ak.to_numpy(elements))


def _mask_gradients(variables: Mapping[str, Array], condition: Array, branch: bool) -> Mapping[str, Array]:
    """Return `variables` with gradients only at the points where `condition` equals `branch`.

    Otherwise a NaN in the branch that is not taken would propagate to the entire gradient.
    """
    xp = get_namespace(condition)
    if xp is np:
        return variables
    is_taken = xp.equal(to_float(condition) != 0, branch)
    return {
        name: tf.where(is_taken, value, tf.stop_gradient(value)) if is_tensor(value) else value
        for name, value in variables.items()
    }
