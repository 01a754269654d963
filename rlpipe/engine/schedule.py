"""Divide a traced step between the forward and the backward loop."""

from collections.abc import Container, Iterable

from rlpipe.engine.graph import Scalar
from rlpipe.engine.tracer import Traced

COSTLY = ("exp", "log", "div", "sqrt")
SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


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
    with_logarithms: set[Scalar] = set()
    for term in ancestors([node]):
        if term.op == "log" or (term.op in SIGNS and not with_logarithms.isdisjoint(term.args)):
            with_logarithms.add(term)
    rest, logarithms, pending = node * 0, [], [(1, node)]
    while pending:  # not by recursion, since a sum over options is as deep as they are many
        sign, term = pending.pop()
        if term.op == "log":
            logarithms.append((sign, term.args[0]))
        elif term.op in SIGNS and term in with_logarithms:
            pending += reversed([(sign * own, arg) for own, arg in zip(SIGNS[term.op], term.args, strict=True)])
        else:
            rest = rest + term if sign > 0 else rest - term
    return rest, logarithms
