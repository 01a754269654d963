"""Each operation that the fused engine knows, against PyTorch itself."""

import logging
import math

import pytest
import torch
from torch.nn import functional

from rlpipe.engine import Backend, Eager, Fused, Program, Sequences, engine_for
from rlpipe.engine.cuda import to_ptx
from rlpipe.engine.graph import Graph
from rlpipe.engine.kernel import emit
from rlpipe.engine.schedule import split_logarithms
from rlpipe.engine.tracer import trace

WEIGHTS = torch.tensor([[0.7, 0.3, 0.1], [0.2, -0.5, 0.9]], dtype=torch.float64)


def in_place(x, k):
    y = x.clone()
    y[0] = x[1] * x[2]
    y[1:] *= 2
    return y


def add_at(x, k):
    return x.index_put((k[None],), x[:1] * x[1], accumulate=True)


OPERATIONS = {
    "arithmetic": lambda x, k: (1 - x) * x / (2 + x.square()) - torch.add(x, x.flip(0), alpha=3) + 1 / (x + 9),
    "exp": lambda x, k: x.exp() + x.expm1() + torch.exp2(x) + (x / 100).expm1(),
    "log": lambda x, k: (x.abs() + 0.1).log() + x.square().log1p() + (x + 9).log2() + (x + 9).log10(),
    "roots": lambda x, k: (x + 9).sqrt() + (x + 9).rsqrt() + (x + 9) ** 0.5,
    "powers": lambda x, k: x**3 + (x + 9) ** -2 + (x + 9) ** x[0] + 3**x + (x + 9) ** 1.7 + x ** k.double(),
    "sigmoid": lambda x, k: x.sigmoid() + functional.logsigmoid(x) + (x.sigmoid() / 2).logit(),
    "softplus": lambda x, k: functional.softplus(x) + functional.softplus(x * 9, beta=2) + x.logaddexp(x[0]),
    "tanh": lambda x, k: x.tanh() + (x / 1000).tanh(),
    "waves": lambda x, k: (7 * x).sin() + (5 * x).cos(),
    "normal": lambda x, k: x.erf() + x.erfc() + torch.special.ndtr(x) + (x / 30).erf(),
    "log normal": lambda x, k: torch.special.log_ndtr(4 * x),
    "quantile": lambda x, k: torch.special.ndtri(x.sigmoid()) + torch.special.ndtri((-9 * x.square() - 1).exp()),
    "gamma": lambda x, k: (x + 0.3).lgamma() + (9 * x.square() + 0.1).lgamma() + x.exp().digamma(),
    "negative digamma": lambda x, k: (-3.9 + 0.8 * x.sigmoid()).digamma(),
    "bessel": lambda x, k: x.i0() + (9 * x).i0().log() + torch.special.i0e(12 * x),
    "angles": lambda x, k: x.atan2(x.roll(1) - 0.1) + x.atan(),
    "xlogy": lambda x, k: torch.xlogy(x, x.exp() + 1) + torch.special.xlogy(k * x.exp(), x.square() + 0.1),
    "running products": lambda x, k: x.prod() + x.cumprod(0) + (x * (k != torch.arange(3))).cumprod(0),
    "products of rows": lambda x, k: (x + WEIGHTS).prod(0) + (x * (k != torch.arange(3)) * WEIGHTS).prod(1).sum(),
    "spreads": lambda x, k: (x + 0.1).std() + x.var(correction=0) + (x + WEIGHTS * x[0].exp()).std(0, keepdim=True)[0],
    "norms": lambda x, k: x * x.norm() + x.norm(1) + x.norm(3) + x.norm(math.inf) + (x + WEIGHTS).norm(dim=0),
    "corners": lambda x, k: x.abs() + x.relu() + x.clamp(-0.5, 0.5) + x.clamp(min=x[0] - 1) + x.sign() * x,
    "largest": lambda x, k: x * (x + WEIGHTS[0]).max(),
    "extremes": lambda x, k: x.amin() + x.max(0).values + torch.maximum(x, x.roll(1)) + x.minimum(-x),
    "positions": lambda x, k: x[0] * x.argmax() + x[1] * x.argmin(0),
    "rounding": lambda x, k: x * (x.floor() + x.ceil() + x.round() + x.trunc() + x.long() + x % 2),
    "logic": lambda x, k: x * (((x > 0) & (k == 1)) | ~(x <= -1)) + x * ((x < 0) ^ (k != 0)) + (x >= 0).any(),
    "where": lambda x, k: torch.where(x > 0, x, 0.5 * x) + x.masked_fill(x < 0, 2.0) + x.lerp(x[0], x[1]),
    "softmax": lambda x, k: x.softmax(0) + x.log_softmax(0) + x.logsumexp(0),
    "sums": lambda x, k: x.cumsum(0) + x.mean() + (WEIGHTS * x).sum(0) + (WEIGHTS * x).amax(1).sum(),
    "products": lambda x, k: (WEIGHTS @ x) @ WEIGHTS + x @ x + (torch.outer(x, x) @ WEIGHTS.T).sum(1),
    "shapes": lambda x, k: torch.cat([x[1:], x[:1]]) * torch.stack([x, x]).T.reshape(-1)[::2] + x.diag().sum(0),
    "gather": lambda x, k: x.gather(0, k[None]) * x.index_select(0, k[None]) + x[[2, 0, 1]] + x[k[None]],
    "index a matrix": lambda x, k: torch.outer(x, x)[k[None]][0] + torch.outer(x, x)[:, k[None]][:, 0],
    "scatter": lambda x, k: x.scatter(0, k[None], x[:1] * 2) + add_at(x, k),
    "in place": in_place,
}


def program_of(operation):
    def step(state, coefficients, row):
        result = operation(coefficients, row[0].long())
        return state, (result * result.new_tensor([1.0, -2.0, 0.5])).sum(), result.double()

    return Program(lambda coefficients, row: row[:0], step, 3, 1, 0)


def one_row_each(n):
    return Sequences((torch.arange(n) % 3).double()[:, None], torch.arange(n + 1), torch.arange(n + 1))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", OPERATIONS)
def test_value_and_gradient_equal_eager(name):
    program, data = program_of(OPERATIONS[name]), one_row_each(6)
    coefficients = 2 * torch.randn(6, 3, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    coefficients[:, :, 0] = 0  # ties, and the corners of abs and clamp
    found = Fused(program, Backend(), differentiate=True).likelihood(data, torch.arange(6), coefficients)
    expected = Eager(program).likelihood(data, torch.arange(6), coefficients)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", OPERATIONS)
def test_ptx_is_generated_with_no_calls_out(name):
    program = program_of(OPERATIONS[name])
    ptx = to_ptx(emit(program, trace(program, differentiate=True), 1, "gradient"))
    assert ".entry launch(" in ptx and ".extern" not in ptx


@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.log1p, torch.expm1, torch.tanh, torch.erfc])
def test_functions_hold_over_the_whole_range(function):
    sizes = torch.cat([torch.logspace(-320, 308, 1500, dtype=torch.float64), torch.linspace(0, 750, 1500).double()])
    special = torch.tensor([0, 1, -1, math.inf, -math.inf, math.nan], dtype=torch.float64)
    x = torch.cat([sizes, -sizes, special]).view(-1, 3)
    engine = Fused(program_of(lambda x, k: function(x)), Backend(), differentiate=False)
    found = engine.outputs(one_row_each(len(x)), x)[:, 1:]
    tolerance = 2e-13 if function is torch.erfc else 2e-15  # erfc magnifies the rounding of x * x
    torch.testing.assert_close(found, function(x), rtol=tolerance, atol=1e-320, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [torch.special.ndtri, torch.lgamma, torch.digamma, torch.i0, torch.special.i0e, torch.special.i1e, torch.atan],
)
def test_special_functions_hold_over_the_whole_range(function):
    tiny, usual = torch.logspace(-300, -1, 600, dtype=torch.float64), torch.linspace(0, 700, 3000).double()
    edges = torch.tensor([0, 0.5, 1, 2, 1e12, math.nan], dtype=torch.float64)
    between_poles = -(torch.arange(900).double() + 0.5) / 64  # beside one, PyTorch's own digamma loses digits
    x = torch.cat([tiny, 1 - tiny, usual, usual / 700, between_poles, edges]).view(-1, 3)
    engine = Fused(program_of(lambda x, k: function(x)), Backend(), differentiate=False)
    found = engine.outputs(one_row_each(len(x)), x)[:, 1:]
    torch.testing.assert_close(found, function(x), rtol=1e-12, atol=1e-13, equal_nan=True)


def test_zero_to_a_power_has_a_finite_gradient():
    program, data = program_of(lambda x, k: k.double() ** x.exp()), one_row_each(1)
    value, gradient = Fused(program, Backend(), differentiate=True).likelihood(
        data, torch.arange(1), torch.zeros(1, 3, 1, dtype=torch.float64)
    )
    assert value.item() == 0
    assert gradient.eq(0).all()


def test_an_index_out_of_range_is_not_taken_for_another():
    engine = Fused(program_of(lambda x, k: x * x[(k + 2)[None]]), Backend(), differentiate=False)
    found = engine.outputs(one_row_each(2), torch.ones(2, 3, dtype=torch.float64))
    assert found[:, 1].isnan().tolist() == [False, True]


def test_an_unknown_operation_runs_eagerly_and_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        engine = engine_for(program_of(lambda x, k: x.sinh()), Backend(), differentiate=True)
    assert engine.name == "eager"
    assert "torch.sinh" in caplog.text


def test_a_sum_deeper_than_pythons_stack_is_split_from_its_logarithms():
    graph = Graph()
    plain = sum(graph.input("state", k) for k in range(5000))
    inside = graph.input("row", 0)
    rest, logarithms = split_logarithms(plain - inside.log())
    assert rest is plain and logarithms == [(-1, inside)]
