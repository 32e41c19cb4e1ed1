"""The airline agent's `calculate` tool, which the benchmark runs for real."""

import ast
import operator
from typing import Any

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _value(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand))
    return float(ast.literal_eval(node))


def calculate(arguments: dict[str, Any], _state: object) -> str:
    return str(round(_value(ast.parse(arguments["expression"].strip(), mode="eval").body), 2))
