"""Small tensors made beside another, on its device, and functions of many small symmetric matrices."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from rlpipe.engine import capacity

MATRICES_AT_ONCE = 256  # cuSOLVER asks for half a megabyte of workspace for each, however small
SMALL_PRODUCT = 400  # multiplications, below which PyTorch uses a plain loop


def each(x: Tensor) -> Tensor:
    """The number of each row of x."""
    return torch.arange(len(x), device=x.device)


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=torch.float64, device=like.device)


def transform(matrices: Tensor, points: Tensor, start: Tensor | None = None) -> Tensor:
    """`start + matrices @ points`, for a few axes and many points. There PyTorch's own product is five times slower."""
    if matrices.shape[1] * matrices.shape[2] * points.shape[2] >= SMALL_PRODUCT or points.shape[1] > 4:
        return matrices.bmm(points) if start is None else torch.baddbmm(start, matrices, points)
    (first, *columns), (top, *rows) = matrices.split(1, 2), points.split(1, 1)
    result = first * top if start is None else torch.addcmul(start, first, top)
    for column, row in zip(columns, rows, strict=True):
        result.addcmul_(column, row)
    return result


def symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2


def root_and_inverse(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The lower Cholesky factor and the inverse of its transpose; NaN where there is none."""
    if matrix.shape[-1] <= 1:
        root = matrix.sqrt()
        return root, root.reciprocal()
    root, failed = torch.linalg.cholesky_ex(matrix)
    root = root.masked_fill(failed.bool()[..., None, None], math.nan)
    return root, torch.linalg.solve_triangular(root.mT, identity(matrix.shape[-1], root), upper=True)


def eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues in rising order, and their vectors as columns. What is not finite counts as zero."""
    matrix = matrix.nan_to_num(0, 0, 0)
    if matrix.device.type == "cpu" or matrix.dim() < 3:
        return torch.linalg.eigh(matrix)
    sizes, directions = zip(*map(torch.linalg.eigh, matrix.split(MATRICES_AT_ONCE * capacity("cuda"))), strict=True)
    return torch.cat(sizes), torch.cat(directions)


def spectral(matrix: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The matrix with the same eigenvectors, and changed eigenvalues."""
    sizes, directions = eigen(matrix)
    return (directions * change(sizes)[..., None, :]) @ directions.mT


def positive_part(matrix: Tensor) -> Tensor:
    """The nearest matrix that is symmetric and has no negative eigenvalue."""
    return spectral(symmetric(matrix), torch.relu)


def square_root(matrix: Tensor) -> Tensor:
    return spectral(matrix, lambda sizes: sizes.relu().sqrt())


def safe_inverse(matrix: Tensor, floor: float) -> Tensor:
    """The inverse, with each eigenvalue replaced by its size, and raised to `floor`."""
    return spectral(matrix, lambda sizes: sizes.abs().clamp(min=floor).reciprocal())


@cache
def balanced_signs(count: int) -> Tensor:
    """Rows of +1 and -1 with the mean and covariance of `count` standard normal variables."""
    signs = torch.ones(1, 1, dtype=torch.float64)
    while len(signs) < count:
        signs = torch.kron(signs.new_tensor([[1, 1], [1, -1]]), signs)
    return torch.cat([signs, -signs])[:, :count]
