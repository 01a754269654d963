"""Small systems of equations in a user's model, against PyTorch's own solver."""

import pytest
import torch
from support import assert_engines_agree, assert_gradient_is_the_slope, build, random_trials

from rlpipe.families import Softmax, family, real

# The first pivot is zero, so the rows have to be swapped.
BASE = torch.tensor([[0, 2, 1], [3, 0.5, -1], [1, -2, 4]], dtype=torch.float64)


def matrix(x, weight):
    return BASE + 0.2 * torch.tanh(weight * x) * (1 - torch.eye(3, dtype=torch.float64))


@pytest.mark.parametrize(
    "solve",
    [
        torch.linalg.solve,
        lambda a, b: torch.linalg.solve(a, torch.stack([b, 2 * b], 1)).sum(1),
        lambda a, b: torch.linalg.inv(a) @ b,
    ],
)
def test_a_small_system_compiles(solve):
    @family(parameters={"weight": real("weight", 1)}, state=lambda p: {"b": [1, 0.5, -1]})
    def solving(s, p, trial):
        solution = solve(matrix(trial["x"], p.weight), s.b)
        trial.record(solution=solution)
        trial.choose(Softmax(solution[:2]))
        s.b = 0.5 * s.b + 0.1 * solution + trial.reward()

    frame = random_trials()
    model = build(frame, family=solving)
    trace = model.trace(torch.ones(len(model.subjects), 1, dtype=torch.float64))
    given, found = (trace.select(f"{name}{k}" for k in (1, 2, 3)).to_torch() for name in ("b", "solution"))
    expected = [solve(matrix(x, 1), b) for x, b in zip(frame["x"].to_torch(), given, strict=True)]
    torch.testing.assert_close(found, torch.stack(expected), rtol=1e-12, atol=1e-12)
    assert_engines_agree(model)
    assert_gradient_is_the_slope(model)
