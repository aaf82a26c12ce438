"""Precedence and exact integer arithmetic of random expressions, against Python's integers."""

import math
import operator
import random
from typing import NamedTuple

import numpy as np
import pytest

from zfit_relkde.formula import Formula

ROW_COUNT = 12
SHIFT_PRECEDENCE = 7
MAX_PRECEDENCE = 10
COMPARISONS = ("==", "!=", "<", ">=")
# symbol -> (precedence in C, operation on Python integers)
BINARY_OPERATORS = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "|": (3, operator.or_),
    "&": (4, operator.and_),
    "==": (5, operator.eq),
    "!=": (5, operator.ne),
    "<": (6, operator.lt),
    ">=": (6, operator.ge),
    "+": (8, operator.add),
    "-": (8, operator.sub),
    "*": (9, operator.mul),
}
# kind -> (format string, precedence in C, operation on Python integers)
UNARY_OPERATORS = {
    ">>": ("{} >> 3", SHIFT_PRECEDENCE, lambda x: x // 8),
    "%": ("{} % 7", 9, lambda x: int(math.copysign(abs(x) % 7, x))),
    "!": ("!{}", MAX_PRECEDENCE, lambda x: int(not x)),
    "minus": ("-{}", MAX_PRECEDENCE, operator.neg),
}


class Expression(NamedTuple):
    text: str
    precedence: int
    values: list[int]


def generate_expression(rng, columns, depth):
    """Return a random expression with only the parentheses that it needs, and its exact values."""
    if depth == 0:
        return generate_leaf(rng, columns)

    def generate_operand(min_precedence):
        operand = generate_expression(rng, columns, depth - 1)
        return operand if operand.precedence >= min_precedence else operand._replace(text=f"({operand.text})")

    kind = rng.choice([*BINARY_OPERATORS, ">>", "%", "?", "!", "minus", "max"])
    expression = generate_operation(kind, generate_operand)
    if max(map(abs, expression.values)) < 2**64:
        return expression
    return Expression("a", MAX_PRECEDENCE, columns["a"])


def generate_leaf(rng, columns):
    if rng.choice(["name", "number"]) == "name":
        name = rng.choice(list(columns))
        return Expression(name, MAX_PRECEDENCE, columns[name])
    number = rng.choice([0, 1, 2, 7, 2**53 + 1])
    format_number = rng.choice([str, hex])
    return Expression(format_number(number), MAX_PRECEDENCE, [number] * ROW_COUNT)


def generate_operation(kind, generate_operand):
    if kind in BINARY_OPERATORS:
        return generate_binary_operation(kind, generate_operand)
    if kind in UNARY_OPERATORS:
        template, precedence, operation = UNARY_OPERATORS[kind]
        operand = generate_operand(precedence)
        return Expression(template.format(operand.text), precedence, list(map(operation, operand.values)))
    if kind == "max":
        left = generate_operand(0)
        right = generate_operand(0)
        values = list(map(max, left.values, right.values, strict=True))
        return Expression(f"TMath::Max({left.text}, {right.text})", MAX_PRECEDENCE, values)
    condition = generate_operand(1)
    if_true = generate_operand(0)
    if_false = generate_operand(0)
    rows = zip(condition.values, if_true.values, if_false.values, strict=True)
    values = [a if is_true else b for is_true, a, b in rows]
    return Expression(f"{condition.text} ? {if_true.text} : {if_false.text}", 0, values)


def generate_binary_operation(symbol, generate_operand):
    precedence, operation = BINARY_OPERATORS[symbol]
    if symbol in ("|", "&"):  # the parser may reject a bare comparison as their operand
        left = generate_operand(SHIFT_PRECEDENCE)
        right = generate_operand(SHIFT_PRECEDENCE)
    else:  # comparisons would form a chain, and the other operators are left-associative
        left = generate_operand(precedence + 1 if symbol in COMPARISONS else precedence)
        right = generate_operand(precedence + 1)
    values = [int(operation(a, b)) for a, b in zip(left.values, right.values, strict=True)]
    return Expression(f"{left.text} {symbol} {right.text}", precedence, values)


@pytest.mark.slow
def test_random_expressions_equal_their_exact_values():
    rng = random.Random(0)
    columns = {
        "a": [rng.randrange(-9, 9) for _ in range(ROW_COUNT)],
        "b": [rng.randrange(-(2**63), 2**63) for _ in range(ROW_COUNT)],
        "c": [rng.randrange(2**64) for _ in range(ROW_COUNT)],
        "d": [rng.randrange(2) for _ in range(ROW_COUNT)],
    }
    dtypes = {"a": "i1", "b": "i8", "c": "u8", "d": bool}
    arrays = {name: np.array(values, dtypes[name]) for name, values in columns.items()}
    compared_count = 0
    for _ in range(1500):
        expression = generate_expression(rng, columns, rng.randint(1, 4))
        try:
            formula = Formula(expression.text)
        except ValueError as error:
            if "binds more tightly" in str(error):  # a constant comparison next to & or |
                continue
            raise
        values = np.broadcast_to(formula.evaluate_exact(arrays), ROW_COUNT)
        assert values.tolist() == expression.values, expression.text
        compared_count += 1
    assert compared_count > 1400
