"""Divide a traced step between the forward and the backward loop."""

from collections.abc import Container, Iterable

from rlpipe.engine.graph import Scalar
from rlpipe.engine.tracer import Traced

COSTLY = ("exp", "log", "div", "sqrt")


def ancestors(nodes: Iterable[Scalar], stop: Container[Scalar] = ()) -> list[Scalar]:
    """The nodes, and those they depend on as far back as `stop`, each after its arguments."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending.extend(() if node in stop else node.args)
    return sorted(found, key=lambda node: node.number)


def taped(traced: Traced) -> list[Scalar]:
    """What the backward loop reads from the tape: state, and costly values that the forward loop has anyway."""
    varying: set[Scalar] = set()
    for node in ancestors([*traced.next_state, traced.loglik]):
        if (node.source and node.source[0] != "coefficient") or not varying.isdisjoint(node.args):
            varying.add(node)
    costly = {node for node in varying if node.op in COSTLY}
    needed = ancestors([*traced.state_gradient, *traced.coefficient_gradient], costly)
    return [node for node in needed if node in costly or (node.source and node.source[0] == "state")]


def split_logarithms(node: Scalar) -> tuple[Scalar, list[tuple[int, Scalar]]]:
    """A sum as `rest + sum(sign * log(x))`. Over trials the x can be multiplied, which saves their logarithms."""
    if node.op == "log":
        return node * 0, [(1, node.args[0])]
    if node.op not in ("add", "sub", "neg"):
        return node, []
    signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[node.op]
    total, logarithms = node * 0, []
    for sign, arg in zip(signs, node.args, strict=True):
        rest, inner = split_logarithms(arg)
        total = total + rest if sign > 0 else total - rest
        logarithms += [(sign * own, x) for own, x in inner]
    return total, logarithms
