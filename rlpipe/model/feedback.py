"""Find what a family learns from outcomes, so that a trial without feedback can leave just that as it was."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

OUTCOME = "<outcome>"


class Dependence(TorchDispatchMode):
    """Follows marked tensors through every operation. It goes by storage, so views and updates in place count."""

    def __init__(self) -> None:
        super().__init__()
        # The tensor is kept so that no other takes over its address.
        self._marks: dict[int, tuple[Tensor, set[str]]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes longer than any fit

    def marked(self, tensor: Tensor, *marks: str) -> Tensor:
        if tensor.numel():
            self._marks[tensor.untyped_storage().data_ptr()] = tensor, {*self.of(tensor), *marks}
        return tensor

    def of(self, value: object) -> set[str]:
        """The marks of all that went into any tensor in `value`."""
        addresses = (x.untyped_storage().data_ptr() for x in tree_leaves(value) if isinstance(x, Tensor))
        return {mark for address in addresses if address in self._marks for mark in self._marks[address][1]}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        shape_only = name.endswith("_like") or name.startswith("new_")
        if not (shape_only or func.is_view):
            marks = self.of((args, kwargs))
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    self.marked(tensor, *marks)
        return result


def learned_from_outcomes(inputs: Mapping[str, set[str]]) -> set[str]:
    """The entries of the state that outcomes reach, and those that steer them, as an uncertainty steers a mean.

    `inputs` says which entries, and whether the outcome, went into each entry's next value.
    """
    learned = {OUTCOME}
    for _ in inputs:
        learned |= {name for name, own in inputs.items() if own & learned}
    for _ in inputs:
        learned |= {source for name in learned & inputs.keys() for source in inputs[name]}
    return learned - {OUTCOME}
