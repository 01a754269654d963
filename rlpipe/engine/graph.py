"""A graph of scalar float64 operations, in which equal subexpressions are one node.

Truth values are 0 and 1. The primitives here are all that a target has to emit.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PRIMITIVES: dict[str, Callable[..., object]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "exp": np.exp,
    "log": np.log,
    "select": lambda condition, yes, no: yes if condition else no,
}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Scalar] = []
        self._known: dict[tuple[object, ...], Scalar] = {}
        self.constant(0.0)  # node 0, so that operations which pad with zeros can run on node numbers

    def constant(self, value: float) -> Scalar:
        value = float(value) + 0.0
        return self._node(("constant", repr(value)), "constant", value=value)

    def input(self, name: str, position: int) -> Scalar:
        return self._node((name, position), "input", source=(name, position))

    def apply(self, op: str, *operands: Scalar | float) -> Scalar:
        args = tuple(x if isinstance(x, Scalar) else self.constant(x) for x in operands)
        if all(arg.value is not None for arg in args):
            with np.errstate(all="ignore"):
                return self.constant(np.float64(PRIMITIVES[op](*(np.float64(arg.value) for arg in args))))  # type: ignore[arg-type]
        if op in ("add", "mul", "eq"):
            args = tuple(sorted(args, key=lambda arg: (arg.value is not None, arg.number)))
        simpler = _simplify(op, args)
        return self._node((op, *(arg.number for arg in args)), op, args) if simpler is None else simpler

    def _node(
        self,
        key: tuple[object, ...],
        op: str,
        args: tuple[Scalar, ...] = (),
        value: float | None = None,
        source: tuple[str, int] | None = None,
    ) -> Scalar:
        if key not in self._known:
            self._known[key] = Scalar(self, len(self.nodes), op, args, value, source)
            self.nodes.append(self._known[key])
        return self._known[key]


def _simplify(op: str, args: tuple[Scalar, ...]) -> Scalar | None:
    """Autograd pads with zeros and ones, which LLVM may not drop because of NaN and the sign of zero."""
    first, last = args[0], args[-1]
    match op, first.value, last.value:
        case ("add" | "sub", _, 0) | ("mul" | "div", _, 1) | ("div", 0, _):
            return first
        case ("mul", _, 0):
            return last
        case ("sub", 0, _):
            return -last
        case ("mul", _, -1):
            return -first
        case ("neg", _, _) if first.op == "neg":
            return first.args[0]
        case ("select", None, _):
            return last if args[1] is last else None
        case ("select", condition, _):
            return args[1] if condition else last
    return None


def _binary(op: str, flipped: bool = False) -> Callable[[Scalar, Scalar | float], Scalar]:
    return lambda a, b: a.graph.apply(op, b, a) if flipped else a.graph.apply(op, a, b)


def _unary(op: str) -> Callable[[Scalar], Scalar]:
    return lambda a: a.graph.apply(op, a)


@dataclass(eq=False, repr=False)
class Scalar:
    graph: Graph
    number: int
    op: str
    args: tuple[Scalar, ...]
    value: float | None
    source: tuple[str, int] | None

    __add__, __radd__ = _binary("add"), _binary("add")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", flipped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul")
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", flipped=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", flipped=True)
    __le__, __ge__ = _binary("le"), _binary("le", flipped=True)
    equals = _binary("eq")
    __neg__, __abs__ = _unary("neg"), _unary("abs")
    sqrt, floor, exp, log = _unary("sqrt"), _unary("floor"), _unary("exp"), _unary("log")

    def select(self, yes: Scalar | float, no: Scalar | float) -> Scalar:
        return self.graph.apply("select", self, yes, no)
