"""ATen's reductions, products and indexing, on NumPy arrays of graph nodes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlpipe.engine.elementwise import ELEMENTWISE, maximum, minimum, power
from rlpipe.engine.graph import Scalar

Nodes = NDArray[np.object_]
Dims = int | Sequence[int] | None


def _reduction(combine: Callable[[Scalar, Scalar], Scalar], empty: float | None = None) -> Callable[..., Any]:
    def run(x: Nodes, dim: Dims = None, keepdim: bool = False, dtype: object = None) -> Any:
        axes = (dim,) if isinstance(dim, int) else tuple(dim or range(x.ndim))
        start: dict[str, Any] = {} if x.size else {"initial": empty}
        by_pairs = np.frompyfunc(combine, 2, 1, identity=None)
        return by_pairs.reduce(x, axes if x.ndim else None, keepdims=keepdim, **start)

    return run


_sum, _amax, _amin = _reduction(operator.add, 0), _reduction(maximum), _reduction(minimum)


def _mean(x: Nodes, dim: Dims = None, keepdim: bool = False, dtype: object = None) -> Any:
    total = _sum(x, dim, keepdim)
    return total / (x.size / np.size(total))


def _var(x: Nodes, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Any:
    shifted = x - _amin(x, dim, True)  # so that equal values have no spread at all, whatever the rounding of a mean
    centred = shifted - _mean(shifted, dim, True)
    total = _sum(centred * centred, dim, keepdim)
    return total / max(0, x.size / np.size(total) - (1 if correction is None else correction))


def _norm(x: Nodes, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: object = None) -> Any:
    if ord == 0:
        raise NotImplementedError
    if np.isinf(ord):
        return (_amax if ord > 0 else _amin)(abs(x), dim, keepdim)
    raised = np.frompyfunc(lambda base, exponent: power(base, base.graph.constant(exponent)), 2, 1)
    return raised(_sum(np.asarray(raised(abs(x), ord), object), dim, keepdim), 1 / ord)


def _position(better: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Any]:
    def first_best(values: Nodes) -> Scalar:
        best, position = values[0], values[0] * 0
        for index, value in enumerate(values[1:], 1):
            wins = better(value, best)
            best, position = wins.select(value, best), wins.select(index, position)
        return position

    def run(x: Nodes, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return first_best(x.ravel())
        found = np.vectorize(first_best, [object], signature="(n)->()")(np.moveaxis(x, dim, -1))
        return np.expand_dims(found, dim) if keepdim else found

    return run


def _extreme(value: Callable[..., Any], position: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: Nodes, dim: int | None = None, keepdim: bool = False) -> Any:
        return value(x) if dim is None else (value(x, dim, keepdim), position(x, dim, keepdim))

    return run


def _softmax(x: Nodes, dim: int, half_to_float: bool) -> Any:
    weights = np.exp(x - _amax(x, dim, True))
    return weights * (1 / _sum(weights, dim, True))


def _logsumexp(x: Nodes, dim: Dims, keepdim: bool = False) -> Any:
    top = np.frompyfunc(lambda t: abs(t).equals(np.inf).select(0, t), 1, 1)(_amax(x, dim, True))
    total = top + np.log(_sum(np.exp(x - top), dim, True))
    return total if keepdim else _sum(total, dim)


def _matches(shape: Sequence[int], place: Sequence[Scalar | int]) -> list[tuple[tuple[int, ...], Scalar | int]]:
    """Every cell that `place` may name, with the node that says whether it does."""
    options: list[list[tuple[int, Any]]] = [
        [(index, 1)] if isinstance(index, int) else [(k, index.equals(k) + index.equals(k - n)) for k in range(n)]
        for n, index in zip(shape, place, strict=True)
    ]
    return [(tuple(k for k, _ in cell), reduce(operator.mul, (hit for _, hit in cell))) for cell in product(*options)]


def _read(x: Nodes, places: Sequence[Any]) -> Any:
    """x[places], with one broadcast index array for each dimension."""

    def one(*place: Scalar | int) -> Scalar:
        value = x.item(0).graph.constant(np.nan)  # an index out of range must not pass for another
        for cell, hit in _matches(x.shape, place):
            value = value.graph.apply("select", hit, x[cell], value)
        return value

    return np.frompyfunc(one, x.ndim, 1)(*places)


def _write(x: Nodes, places: Sequence[Any], values: Any, accumulate: bool) -> Nodes:
    x = x.copy()
    for *place, value in np.broadcast(*(np.asarray(p, object) for p in places), np.asarray(values, object)):
        for cell, hit in _matches(x.shape, place):
            x[cell] = x[cell].graph.apply("select", hit, x[cell] + value if accumulate else value, x[cell])
    return x


def _places_indexed(x: Nodes, indices: Sequence[Nodes | None]) -> list[Any]:
    """One index array for each dimension, for x[indices] with the tensors among them side by side."""
    given = [d for d, index in enumerate(indices) if index is not None]
    if given != list(range(given[0], given[-1] + 1)):
        raise NotImplementedError
    picked = np.broadcast_arrays(*(np.asarray(indices[d]) for d in given))
    before, after = x.shape[: given[0]], x.shape[given[-1] + 1 :]
    grid = np.indices((*before, *picked[0].shape, *after), sparse=True)
    spread = [index.reshape(index.shape + (1,) * len(after)) for index in picked]
    return [*grid[: len(before)], *spread, *grid[len(grid) - len(after) :]]


def _places_along(dim: int, index: Nodes) -> list[Any]:
    index = np.atleast_1d(index)
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return places


def _selected(x: Nodes, dim: int, index: Nodes) -> list[Any]:
    return _places_indexed(x, [*[None] * (dim % x.ndim), np.atleast_1d(index)])


_argmax, _argmin = _position(operator.gt), _position(operator.lt)

ARRAYWISE: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "prod": _reduction(operator.mul, 1),
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    "linalg_vector_norm": _norm,
    "amax": _amax,
    "amin": _amin,
    "argmax": _argmax,
    "argmin": _argmin,
    "max": _extreme(_amax, _argmax),
    "min": _extreme(_amin, _argmin),
    "any": _reduction(ELEMENTWISE["logical_or"], 0),
    "all": _reduction(ELEMENTWISE["logical_and"], 1),
    "cumsum": lambda x, dim, dtype=None: np.cumsum(x, dim),
    "cumprod": lambda x, dim, dtype=None: np.cumprod(x, dim),
    "dot": np.dot,
    "mv": np.dot,
    "mm": np.dot,
    "bmm": np.matmul,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_softmax_backward_data": lambda grad, out, dim, dtype: out * (grad - _sum(grad * out, dim, True)),
    "_log_softmax": lambda x, dim, half_to_float: x - _logsumexp(x, dim, True),
    "_log_softmax_backward_data": lambda grad, out, dim, dtype: grad - np.exp(out) * _sum(grad, dim, True),
    "index": lambda x, indices: _read(x, _places_indexed(x, indices)),
    "index_put": lambda x, indices, values, accumulate=False: _write(
        x, _places_indexed(x, indices), values, accumulate
    ),
    "index_select": lambda x, dim, index: _read(x, _selected(x, dim, index)),
    "index_add": lambda x, dim, index, source: _write(x, _selected(x, dim, index), source, True),
    "gather": lambda x, dim, index, sparse_grad=False: _read(x, _places_along(dim, index)),
    "scatter": lambda x, dim, index, source: _write(x, _places_along(dim, index), source, False),
    "scatter_add": lambda x, dim, index, source: _write(x, _places_along(dim, index), source, True),
}

REARRANGING = {
    "cat",
    "clone",
    "constant_pad_nd",
    "diag_embed",
    "diagonal_backward",
    "flip",
    "repeat",
    "roll",
    "select_backward",
    "slice_backward",
    "stack",
    "tril",
    "triu",
}
"""Operations that only move values about, or pad with zeros. They run as they are, on node numbers."""
