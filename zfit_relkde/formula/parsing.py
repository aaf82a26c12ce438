"""Parsing of formula text to a syntax tree, with the operator precedence of C."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import lark

from .functions import get_function

MAX_FORMULA_LENGTH = 200_000
MAX_NESTING_DEPTH = 200
MAX_QUOTED_LENGTH = 200
"""The number of characters of a formula that an error message quotes."""

_ERROR_CONTEXT_LENGTH = 30
_MAX_UINT64_DIGITS = 20
_MODULE_PREFIXES = ("np", "numpy", "math", "TMath")
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")

# The name after each -> is the method of _TreeBuilder that builds the node.
_GRAMMAR = r"""
?expression: or_test | or_test "?" expression ":" expression      -> build_conditional
?or_test: and_test | or_test ("||" | _OR) and_test                -> build_or
?and_test: not_test | and_test ("&&" | _AND) not_test             -> build_and
?not_test: bit_or | _NOT not_test                                 -> build_not
?bit_or: bit_and | bit_or BIT_OR bit_and                          -> build_bitwise
?bit_and: equality | bit_and BIT_AND equality                     -> build_bitwise
?equality: ordering | ordering EQUALITY ordering                  -> build_equality
    | ordering _IN list                                           -> build_in
    | ordering _NOT_IN list                                       -> build_not_in
?ordering: shift | shift (ORDER shift)+                           -> build_comparison_chain
?shift: sum | shift SHIFT sum                                     -> build_bitwise
?sum: product | sum SIGN product                                  -> build_binary
?product: unary | product PRODUCT unary                           -> build_binary
?unary: power | (SIGN | NEGATION) unary                           -> build_unary
?power: postfix | postfix POWER unary                             -> build_power
?postfix: atom | postfix "[" expression "]"                       -> build_subscript
?atom: "(" expression ")" | NUMBER                                -> build_number
    | (NAME | QUOTED)                                             -> build_name
    | NAME "(" [expression ("," expression)*] ")"                 -> build_call
    | NAME "(" "[" [expression ("," expression)* ","?] "]" ")"    -> build_isin
list: "[" [expression ("," expression)* ","?] "]"                 -> build_list
    | "(" expression ("," expression)* ","? ")"                   -> build_list

_OR.2: /or\b/
_AND.2: /and\b/
_IN.2: /in\b/
_NOT_IN.3: /not\s+in\b/
_NOT.2: /not\b(?=\s*[\w(!~`])(?!\s*(!=|(and|or|in)\b))/
BIT_OR: /\|(?!\|)/
BIT_AND: /&(?!&)/
EQUALITY: "==" | "!="
ORDER: /[<>]=|<(?!<)|>(?!>)/
SHIFT: "<<" | ">>"
SIGN: "+" | "-"
PRODUCT: /\*(?!\*)|\/\/?|%/
NEGATION: "!" | "~"
POWER: "**" | "^"
NUMBER: /(0x[0-9a-f]+|0b[01]+)[ul]{0,3}|([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?(f|[ul]{0,3})/i
NAME: /[^\W\d]\w*((\.|::)[^\W\d]\w*)*/
QUOTED: /`[^`]+`/
%ignore /\s+/
"""

_HINTS_BY_TOKEN = {
    "=": "Equality is written ==.",
    "==": "Put parentheses around each comparison.",
    "!=": "Put parentheses around each comparison.",
    "@": "Write the value of a Python variable into the text, as with an f-string.",
    "$": "ROOT's functions that end in $ are not supported; select an element of a vector, as in v[0].",
    "[": "Refer to parameters by name, not by number.",
    **dict.fromkeys("'\"", "String columns are not supported; put a name with special characters between backticks."),
}


@dataclass(eq=False, repr=False)
class Node:
    """A node of the syntax tree.

    `operation` is a key of `OPERATORS`, "?" or "subscript"; or "number", "name" or "call", for which `value` holds the
    number, the name or the function.
    """

    operation: str
    operands: Sequence[Node] = ()
    value: Any = None
    column_candidates: tuple[str, ...] = ()
    """For a name with literal subscripts: the columns that could supply it, most specific first, as ("v[0]", "v")."""
    depth: int = field(init=False)
    """The recursion depth of the evaluation, which loops over first operands."""
    node_count: int = field(init=False)
    is_constant: bool = field(init=False)
    is_complement: bool = field(init=False)
    """Whether the result would have all its high bits set if `~` inverted bits."""

    def __post_init__(self) -> None:
        depths = [operand.depth if index == 0 else operand.depth + 1 for index, operand in enumerate(self.operands)]
        self.depth = max(depths, default=0)
        if self.depth > MAX_NESTING_DEPTH:
            raise ValueError(f"It is nested more than {MAX_NESTING_DEPTH} levels deep.")
        self.node_count = 1 + sum(operand.node_count for operand in self.operands)
        if self.node_count > 2 * MAX_FORMULA_LENGTH:  # the middle operand of a < x < b is evaluated twice
            raise ValueError("Its chains of comparisons are nested too deeply.")
        self.is_constant = self.operation != "name" and all(operand.is_constant for operand in self.operands)
        if self.operation == "&":
            self.is_complement = all(operand.is_complement for operand in self.operands)
        elif self.operation == "|":
            self.is_complement = any(operand.is_complement for operand in self.operands)
        else:
            self.is_complement = self.operation == "~"


@dataclass(frozen=True)
class SyntaxTree:
    root: Node
    column_candidates: tuple[tuple[str, ...], ...]
    """The `Node.column_candidates` of each distinct name in the formula."""


@functools.lru_cache(maxsize=256)
def parse_formula(text: str) -> SyntaxTree:
    """Return the syntax tree of `text`, or raise a ValueError that locates the error."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(f"A formula may have {MAX_FORMULA_LENGTH} characters at most, not {len(text)}.")
    try:
        root: Any = _get_parser().parse(text)
    except (lark.UnexpectedInput, ValueError) as error:
        cause = _describe_syntax_error(error, text) if isinstance(error, lark.UnexpectedInput) else error
        raise ValueError(f"Cannot parse the formula {text[:MAX_QUOTED_LENGTH]!r}. {cause}") from None
    return SyntaxTree(root, tuple(dict.fromkeys(_iter_column_candidates(root))))


@functools.cache
def _get_parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="expression", parser="lalr", transformer=_TreeBuilder())


def _describe_syntax_error(error: lark.UnexpectedInput, text: str) -> str:
    position = error.pos_in_stream or 0
    token = str(getattr(error, "token", text[position : position + 1]))
    if not token:
        return "It ends too early."
    context = text[max(position - _ERROR_CONTEXT_LENGTH, 0) : position]
    return f"Unexpected {token!r} after {context!r}. {_HINTS_BY_TOKEN.get(token, '')}".strip()


def _iter_column_candidates(root: Node) -> Iterator[tuple[str, ...]]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.column_candidates:
            yield node.column_candidates
        else:
            stack.extend(reversed(node.operands))


def _mark_complements_as_bitwise(*nodes: Node) -> None:
    """Make the `~` in `nodes` invert bits. Elsewhere it is a logical not, as its C value is true for both 0 and 1."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node.is_complement:
            if node.operation == "~":
                node.operation = "invert"
            node.is_complement = False
            stack.extend(node.operands)


@lark.v_args(inline=True)
class _TreeBuilder(lark.Transformer):
    """Builds the nodes for the rules of `_GRAMMAR`. lark passes None for an optional part that is absent."""

    def build_number(self, token: str) -> Node:
        text = token.lower().rstrip("ul")
        if text.startswith(("0x", "0b")):
            integer = int(text, 0)
            if integer >= 2**64:
                raise ValueError(f"The number {token} has more than 64 bits.")
            return Node("number", value=integer)
        if text.isdigit() and len(text) <= _MAX_UINT64_DIGITS:
            return Node("number", value=int(text))
        return Node("number", value=float(text.rstrip("f")))

    def build_name(self, token: str) -> Node:
        name = str(token).strip("`")
        return Node("name", value=name, column_candidates=(name,))

    def build_subscript(self, vector: Node, index: Node) -> Node:
        candidates: tuple[str, ...] = ()
        if vector.column_candidates and index.operation == "number":
            candidates = (f"{vector.column_candidates[0]}[{index.value}]", *vector.column_candidates)
        return Node("subscript", (vector, index), column_candidates=candidates)

    def build_call(self, token: str, *arguments: Node | None) -> Node:
        receiver, _, function_name = token.rpartition(".")
        operands = self.build_list(*arguments)
        if receiver and receiver not in _MODULE_PREFIXES:  # a method call of pandas, such as x.abs()
            operands.insert(0, self.build_name(receiver))
        return Node("call", operands, get_function(function_name, len(operands)))

    def build_isin(self, token: str, *members: Node | None) -> Node:
        receiver, _, method_name = token.rpartition(".")
        if not receiver or method_name != "isin":
            raise ValueError(f"{token} does not accept a list.")
        return self.build_in(self.build_name(receiver), self.build_list(*members))

    def build_list(self, *members: Node | None) -> list[Node]:
        return [member for member in members if member is not None]

    def build_in(self, operand: Node, members: Sequence[Node]) -> Node:
        return Node("in", (operand, *members))

    def build_not_in(self, operand: Node, members: Sequence[Node]) -> Node:
        return self.build_not(self.build_in(operand, members))

    def build_conditional(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        return Node("?", (condition, if_true, if_false))

    def build_or(self, left: Node, right: Node) -> Node:
        return Node("||", (left, right))

    def build_and(self, left: Node, right: Node) -> Node:
        return Node("&&", (left, right))

    def build_not(self, operand: Node) -> Node:
        return Node("!", (operand,))

    def build_unary(self, symbol: str, operand: Node) -> Node:
        if symbol == "+":
            return operand
        return Node("negative" if symbol == "-" else str(symbol), (operand,))

    def build_binary(self, left: Node, symbol: str, right: Node) -> Node:
        return Node(str(symbol), (left, right))

    def build_power(self, base: Node, _: str, exponent: Node) -> Node:
        return Node("^", (base, exponent))

    def build_bitwise(self, left: Node, symbol: str, right: Node) -> Node:
        if any(operand.is_constant and operand.operation in _COMPARISONS for operand in (left, right)):
            raise ValueError(
                f"In C, a comparison binds more tightly than {symbol}, and in Python less. Add parentheses, as in "
                "(bits & 4) == 4."
            )
        if symbol != "|" and not (left.is_complement and right.is_complement):
            _mark_complements_as_bitwise(left, right)
        return self.build_binary(left, symbol, right)

    def build_equality(self, left: Node, symbol: str, right: Node) -> Node:
        if left.column_candidates and left.column_candidates == right.column_candidates:  # x != x tests for NaN
            is_nan = self.build_call("isnan", left)
            return is_nan if symbol == "!=" else self.build_not(is_nan)
        return self.build_binary(left, symbol, right)

    def build_comparison_chain(self, *children: Any) -> Node:
        operands = children[::2]
        symbols = children[1::2]
        if len({symbol[0] for symbol in symbols}) > 1:
            raise ValueError("A chain of comparisons must run one way, as in a < x <= b. Join others with &&.")
        comparisons = map(self.build_binary, operands[:-1], symbols, operands[1:], strict=True)
        return functools.reduce(self.build_and, comparisons)
