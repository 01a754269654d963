"""The graph's primitives as LLVM instructions, on a double or on a vector of doubles, one to a lane."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llvmlite import ir

from rlpipe.engine.graph import Scalar
from rlpipe.engine.schedule import ancestors

Value = Any  # llvmlite has no annotations
DOUBLE, INT = ir.DoubleType(), ir.IntType(64)
LN2_HIGH = float.fromhex("0x1.62e42p-1")  # short enough that a product with an exponent is exact
LN2_LOW = 4.7493250390316726e-07
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which then stands in the low bits
BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor"}


class Arithmetic:
    def __init__(self, builder: Value, width: int) -> None:
        self.builder, self.width = builder, width
        self.type = DOUBLE if width == 1 else ir.VectorType(DOUBLE, width)
        self._bits = INT if width == 1 else ir.VectorType(INT, width)

    def evaluate(
        self, wanted: Sequence[Scalar], load: Callable[[str, int], Value], known: Mapping[Scalar, Value]
    ) -> list[Value]:
        """Emit the nodes that `wanted` depends on, and no others."""
        values = dict(known)
        for node in ancestors(wanted, known):
            if node in known:
                continue
            if node.value is not None:
                values[node] = self.constant(node.value)
            elif node.source is not None:
                values[node] = load(*node.source)
            else:
                values[node] = self.apply(node.op, *(values[arg] for arg in node.args))
        return [values[node] for node in wanted]

    def multiply(self, mantissa: Value, power: Value, factor: Value) -> tuple[Value, Value]:
        """The product mantissa * 2^power * factor in the same form, in which it cannot overflow.

        A zero, an infinity or a NaN stays in the mantissa. A negative factor has no logarithm, so gives NaN.
        """
        product = self._where(factor, ">=", 0, self.apply("mul", mantissa, factor), math.nan)
        ordinary = self.builder.and_(self._is(product, ">=", 2.0**-1022), self._is(product, "<", math.inf))
        mantissa, gained = self._split(product)
        select = self.builder.select
        return select(ordinary, mantissa, product), select(ordinary, self.apply("add", power, gained), power)

    def constant(self, value: float) -> Value:
        return self._repeated(self.type, float(value))

    def broadcast(self, scalar: Value) -> Value:
        if self.width == 1:
            return scalar
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), self.width)(None))

    def apply(self, op: str, *operands: Value) -> Value:
        b = self.builder
        args = [self.constant(x) if isinstance(x, int | float) else x for x in operands]
        if op in BINARY:
            return getattr(b, BINARY[op])(*args, flags=("contract", "nsz"))
        if op in COMPARISONS:
            return b.select(b.fcmp_ordered(COMPARISONS[op], *args), self.constant(1), self.constant(0))
        if op in INTRINSICS:
            name = f"llvm.{INTRINSICS[op]}.{'' if self.width == 1 else f'v{self.width}'}f64"
            signature = ir.FunctionType(self.type, [self.type])
            return b.call(b.module.globals.get(name) or ir.Function(b.module, signature, name), args)
        if op == "select":
            return b.select(b.fcmp_unordered("!=", args[0], self.constant(0)), args[1], args[2])
        return {"neg": b.fneg, "exp": self._exp, "log": self._log}[op](*args)

    # Calls to libm would not vectorise, so these two are written out. Both are good to about an ulp.

    def _exp(self, x: Value) -> Value:
        b, f = self.builder, self.apply
        x = self._where(x, "<", -746, -746, self._where(x, ">", 710, 710, x))
        shifted = f("add", f("mul", x, 1 / math.log(2)), ROUNDER)
        whole = f("sub", shifted, ROUNDER)
        rest = f("sub", f("sub", x, f("mul", whole, LN2_HIGH)), f("mul", whole, LN2_LOW))
        result = self._polynomial(rest, [1 / math.factorial(n) for n in range(14)])
        # 2^whole goes in as two factors, so that the product overflows and underflows as it should.
        power = b.sub(b.bitcast(shifted, self._bits), b.bitcast(self.constant(ROUNDER), self._bits))
        half = b.ashr(power, self._integer(1))
        for part in (half, b.sub(power, half)):
            factor = b.shl(b.add(part, self._integer(1023)), self._integer(52))
            result = b.fmul(result, b.bitcast(factor, self.type))
        return result

    def _split(self, x: Value) -> tuple[Value, Value]:
        """A normal positive number as mantissa * 2^power, with the mantissa near 1."""
        b, bits = self.builder, self.builder.bitcast(x, self._bits)
        power = b.ashr(b.sub(bits, b.bitcast(self.constant(math.sqrt(0.5)), self._bits)), self._integer(52))
        shifted = b.bitcast(b.add(power, b.bitcast(self.constant(ROUNDER), self._bits)), self.type)
        return b.bitcast(b.sub(bits, b.shl(power, self._integer(52))), self.type), self.apply("sub", shifted, ROUNDER)

    def _log(self, x: Value) -> Value:
        f = self.apply
        mantissa, power = self._split(self._where(x, "<", 2.0**-1022, f("mul", x, 2.0**54), x))
        whole = self._where(x, "<", 2.0**-1022, f("sub", power, 54), power)
        ratio = f("div", f("sub", mantissa, 1), f("add", mantissa, 1))
        series = self._polynomial(f("mul", ratio, ratio), [2 / (2 * n + 1) for n in range(10)])
        result = f("add", f("mul", whole, math.log(2)), f("mul", ratio, series))
        result = self._where(x, "<", math.inf, result, x)
        return self._where(x, ">", 0, result, self._where(x, "==", 0, -math.inf, math.nan))

    def _polynomial(self, x: Value, coefficients: Sequence[Value]) -> Value:
        """Estrin's scheme, whose chains of dependent instructions are shorter than Horner's."""
        if len(coefficients) == 1:
            return coefficients[0]
        lows, highs = coefficients[::2], coefficients[1::2]
        pairs = [self.apply("add", a, self.apply("mul", b, x)) for a, b in zip(lows, highs, strict=False)]
        return self._polynomial(self.apply("mul", x, x), [*pairs, *lows[len(highs) :]])

    def _where(self, x: Value, comparison: str, limit: float, yes: Value, no: Value) -> Value:
        yes, no = (self.constant(v) if isinstance(v, int | float) else v for v in (yes, no))
        return self.builder.select(self._is(x, comparison, limit), yes, no)

    def _is(self, x: Value, comparison: str, limit: float) -> Value:
        return self.builder.fcmp_ordered(comparison, x, self.constant(limit))

    def _integer(self, value: int) -> Value:
        return self._repeated(self._bits, value)

    def _repeated(self, kind: Value, value: float) -> Value:
        return kind(value if self.width == 1 else [value] * self.width)
