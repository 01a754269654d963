"""Small tensors made beside another, on its device, and functions of many small symmetric matrices."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlpipe.engine import capacity

MATRICES_AT_ONCE = 256  # cuSOLVER asks for half a megabyte of workspace for each, however small


def each(x: Tensor) -> Tensor:
    """The number of each row of x."""
    return torch.arange(len(x), device=x.device)


def identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=torch.float64, device=like.device)


def symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2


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
