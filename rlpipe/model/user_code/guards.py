"""What a user's function is handed: the same state, parameters and trial, but refusing mistakes at their line."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from rlpipe.engine import Untraceable
from rlpipe.errors import InputError, listing, suggest
from rlpipe.families import Family, Rule, Softmax, Trial
from rlpipe.families.loading import blame, last_line, place
from rlpipe.model.user_code.ordinary import Ordinary

NEEDS_NUMBER = (
    "this needs a plain number, but is given a tensor, which stands for every trial at once. Use arithmetic "
    "instead, as in x * torch.ones(2) for torch.full((2,), x)."
)


class OwnCode:
    """The user's functions in a model."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions = functions
        self.files = {function.__code__.co_filename for function in functions}
        first = functions[0].__code__
        self.definition = f"{first.co_filename}:{first.co_firstlineno}"

    def here(self) -> str:
        """The user's line that is running."""
        return place(traceback.walk_stack(None), self.files) or self.definition

    @contextmanager
    def running(self, like: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
        """Gives a function that makes the copies to hand over, which the user is free to change in place."""
        try:
            # Autograd saves copies too, so that q[i] = ... may follow a use of q.
            with torch.autograd.graph.saved_tensors_hooks(_copy, lambda x: x), Ordinary(like) as mode:
                yield mode.fresh
        except Untraceable as reason:
            raise Untraceable(f"{reason}, at {last_line(reason, self.files) or self.definition}") from None
        except Exception as error:
            if re.search(r"\.item\(\)|Number, not Tensor", str(error)) and not isinstance(error, InputError):
                raise InputError(f"{last_line(error, self.files) or self.definition}: {NEEDS_NUMBER}") from None
            raise blame(error, self.files, self.definition) from None


def own_code(family: Family) -> OwnCode | None:
    functions = [own for own in (family.step, *family.parts) if not own.__module__.startswith("rlpipe.")]
    return OwnCode(functions) if functions else None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


class Misspelt(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class Parameters(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise Misspelt(f"'{name}' is not among the model's parameters and options. {suggest(name, vars(self))}")


class Memory(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise Misspelt(f"'{name}' is not declared in the model's `state`. {suggest(name, vars(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        before, after = getattr(self, name).shape, torch.as_tensor(value).shape
        if before != after:
            raise InputError(
                f"the state '{name}' has shape {list(before)}, but is given {list(after)}. It must keep its "
                "shape: change this line, or its first value in `state`."
            )
        super().__setattr__(name, torch.as_tensor(value, dtype=torch.float64))


class StrictTrial(Trial):
    def __init__(self, code: OwnCode, family: Family, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._code, self._family = code, family
        self._rules: dict[str, Rule] = {}

    def __getitem__(self, column: str) -> Tensor:
        if not isinstance(column, str):
            raise InputError("a trial is read by a column's name. Write it in quotes, as in trial['dose'].")
        return super().__getitem__(column)

    def observe(self, rule: Rule, role: str) -> Tensor:
        if not isinstance(rule, Rule):
            raise InputError("a choice needs a rule. Write Softmax(utilities) or Categorical(probabilities).")
        if role not in self._sizes:
            raise InputError(f"'{role}' is not among the model's `responses`. {suggest(role, self._sizes)}")
        if role in self.responses:
            raise InputError(f"'{role}' is chosen twice in one trial. Give a second choice its own role.")
        if not {*rule.measures} <= {*self._family.measures}:
            raise InputError(f"this rule scores {listing(rule.measures)} too. Add measures={rule.measures} to @family.")
        if not rule.measures:
            if (shape := list(rule.probabilities().shape)) != [self._sizes[role]]:
                raise InputError(
                    f"the rule is given values of shape {shape}, but '{role}' has {self._sizes[role]} options. "
                    "Give a vector with one value for each."
                )
            if not isinstance(rule, Softmax):
                self._rules[f"{self._code.here()}: the probabilities of '{role}'"] = rule
        return super().observe(rule, role)

    def response(self, role: str = "choice") -> Tensor:
        self._require(role)
        return super().response(role)

    def reward(self, role: str = "reward") -> Tensor:
        if role not in self._family.outcomes:
            raise InputError(f"'{role}' is not among the model's `outcomes`. Add it, as in outcomes=('{role}',).")
        for response in self._paid_by:
            self._require(response)
        return super().reward(role)

    def payoffs(self) -> tuple[Tensor, Tensor]:
        self.reward()  # for its checks
        return super().payoffs()

    def record(self, **values: Tensor) -> None:
        if taken := values.keys() & {"p", "loglik", "model", "subject", "session", "trial"}:
            raise InputError(f"the trace already has a column '{min(taken)}'. Record it under another name.")
        super().record(**values)

    def finish(self, returned: object) -> None:
        if returned is not None:
            raise InputError("what the function returns is not used. Assign the new state instead, as in s.q = ...")
        if not self.log_probs:
            raise InputError("the model never calls trial.choose, so it has no likelihood. Add that call.")
        roles = *self._family.responses, *self._family.measures
        if missing := [role for role in roles if role not in self.responses]:
            raise InputError(f"the model never produces '{missing[0]}'. Call trial.choose or trial.observe for it.")

    def totals(self) -> dict[str, Tensor]:
        """The sum of each rule's probabilities, or the lowest of them if that is negative."""
        shares = {label: rule.probabilities() for label, rule in self._rules.items()}
        totals = {label: torch.where(x.amin() < -1e-12, x.amin(), x.sum()) for label, x in shares.items()}
        return {label: self._if_played(total, 1.0) for label, total in totals.items()}

    def _require(self, role: str) -> None:
        if role not in self.responses:
            raise InputError(f"this depends on '{role}', which is not chosen yet. Move it below trial.choose.")
