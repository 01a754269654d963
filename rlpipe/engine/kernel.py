"""The loops around a traced step, as one LLVM function. The CPU and the GPU share it.

A work item is one job and one block of `width` lanes. For each of the job's sequences, a forward loop sums the
log-likelihood and keeps a few values of each trial on a tape; a backward loop then sums the gradient. For
values alone there is no tape and no backward loop. For outputs, the forward loop writes each row's.

Thread t of n takes every n-th item, and every n-th slot of the scratch memory, which holds the lookups, their
adjoints and the tape.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from llvmlite import binding as llvm
from llvmlite import ir

from rlpipe.engine.arithmetic import DOUBLE, INT, Arithmetic, Value
from rlpipe.engine.graph import Scalar
from rlpipe.engine.program import Program, Result
from rlpipe.engine.schedule import split_logarithms, taped
from rlpipe.engine.tracer import Traced

COUNTS = ("thread", "n_threads", "first_item", "end_item", "n_lanes")
ARRAYS = ("scratch", "units", "unit_starts", "sequence_starts", "rows", "coefficients", "values", "gradient")


class Launch(NamedTuple):
    n_items: int
    n_lanes: int
    size: float
    """Trials times lanes."""
    n_slots: int
    """Of each thread's scratch memory."""


def scratch_slots(program: Program, tape_length: int) -> int:
    return 2 * sum(lookup.width * lookup.n_rows for lookup in program.lookups) + tape_length


def emit(program: Program, traced: Traced, width: int, result: Result) -> Value:
    """The function, in a module of its own. It takes the COUNTS and then the ARRAYS."""
    signature = ir.FunctionType(ir.VoidType(), [INT] * len(COUNTS) + [ir.PointerType()] * len(ARRAYS))
    function = ir.Function(ir.Module(), signature, "work")
    for pointer in function.args[len(COUNTS) :]:
        pointer.add_attribute("noalias")
    _Emitter(function, program, traced, width, result).items()
    return function


class _Emitter:
    def __init__(self, function: Value, program: Program, traced: Traced, width: int, result: Result):
        self.program, self.traced, self.width = program, traced, width
        self.differentiate, self.sums = result == "gradient", result != "outputs"
        self.arg = dict(zip(COUNTS + ARRAYS, function.args, strict=True))
        self.b = ir.IRBuilder(function.append_basic_block())
        self.maths = Arithmetic(self.b, width)
        self.zero = self.maths.constant(0)
        self.state = self._variables(program.n_plain)  # going backward, it holds the state's adjoint
        self.row_adjoints = [self._variables(lookup.width) for lookup in program.lookups]
        self.loglik, *self.gradient = self._variables(1 + program.n_coefficients * self.differentiate)
        sizes = (lookup.width * lookup.n_rows for lookup in program.lookups)
        *self.lookup_starts, self.n_cells = accumulate(sizes, initial=0)
        self.coefficients: list[Value] = []
        self.taped = taped(traced) if self.differentiate else []
        self.rest, self.logarithms = split_logarithms(traced.loglik)
        self.products = [self._variables(2) for _ in self.logarithms]

    def items(self) -> None:
        b, arg, n = self.b, self.arg, self.program.n_coefficients
        n_blocks = b.sdiv(arg["n_lanes"], INT(self.width))
        with self._loop(b.add(arg["first_item"], arg["thread"]), arg["end_item"], arg["n_threads"]) as item:
            job, lane = b.sdiv(item, n_blocks), b.mul(b.srem(item, n_blocks), INT(self.width))
            places = [self._offset(self._offset(job, n, k), arg["n_lanes"], lane) for k in range(n)]
            self.coefficients = [self._load(self._at("coefficients", place)) for place in places]
            self._store([self.loglik, *self.gradient], [self.zero] * (1 + len(self.gradient)))
            for product in self.products:
                self._store(product, [self.maths.constant(1), self.zero])
            with self._loop(*self._span("unit_starts", self._integer("units", job))) as sequence:
                first, end = self._span("sequence_starts", sequence)
                self._forward(first, end)
                if self.differentiate:
                    self._backward(first, end)
            if self.sums:
                f = self.maths.apply
                for (sign, _), (mantissa, power) in zip(self.logarithms, self.products, strict=True):
                    logarithm = f("add", f("log", self._load(mantissa)), f("mul", self._load(power), math.log(2)))
                    self._add([self.loglik], [f("mul", logarithm, sign)])
                targets = [self._at("values", self._offset(job, arg["n_lanes"], lane))]
                targets += [self._at("gradient", place) for place in places if self.differentiate]
                self._store(targets, [self._load(total) for total in (self.loglik, *self.gradient)])
        b.ret_void()

    def _forward(self, first: Value, end: Value) -> None:
        traced = self.traced
        initial = iter(self._evaluate(traced.initial, first, {}))
        self._store(self.state, [next(initial) for _ in self.state])
        for lookup, start in zip(self.program.lookups, self.lookup_starts, strict=True):
            values = [next(initial) for _ in range(lookup.width)]
            with self._loop(INT(0), INT(lookup.n_rows)) as index:
                self._store(self._cells(start, index, lookup.width), values)
                self._store(self._cells(start + self.n_cells, index, lookup.width), [self.zero] * lookup.width)

        with self._loop(first, end) as row:
            homes = self._homes(row, 0)
            state = [self._load(home) for home in homes]
            factors = [factor for _, factor in self.logarithms]
            others = [self.rest, *factors, *self.taped] if self.sums else [traced.loglik, *traced.outputs]
            values = self._evaluate([*traced.next_state, *others], row, {}, state=state)
            self._store(homes[::-1], values[: len(homes)][::-1])
            values = values[len(homes) :]
            if self.sums:
                self._add([self.loglik], values[:1])
                for product, factor in zip(self.products, values[1:], strict=False):
                    mantissa, power = map(self._load, product)
                    self._store(product, self.maths.multiply(mantissa, power, factor))
                self._store(self._tape(self.b.sub(row, first)), values[1 + len(factors) :])
            else:
                self._store([self._at("values", self._offset(row, len(values), k)) for k in range(len(values))], values)

    def _backward(self, first: Value, end: Value) -> None:
        b, traced = self.b, self.traced
        self._store(self.state, [self.zero] * len(self.state))
        with self._loop(first, end) as counter:
            position = b.sub(b.sub(end, INT(1)), counter)
            row = b.add(first, position)
            homes, adjoint = self._homes(row, self.n_cells), []
            for home in homes:  # one at a time, since two keys may name one row
                adjoint.append(self._load(home))
                self._store([home], [self.zero])
            known = dict(zip(self.taped, map(self._load, self._tape(position)), strict=True))
            values = self._evaluate([*traced.coefficient_gradient, *traced.state_gradient], row, known, adjoint=adjoint)
            self._add([*self.gradient, *homes], values)

        totals = list(self.state)
        for lookup, start, sums in zip(self.program.lookups, self.lookup_starts, self.row_adjoints, strict=True):
            self._store(sums, [self.zero] * lookup.width)
            with self._loop(INT(0), INT(lookup.n_rows)) as index:
                self._add(sums, map(self._load, self._cells(start + self.n_cells, index, lookup.width)))
            totals += sums
        adjoint = [self._load(total) for total in totals]
        self._add(self.gradient, self._evaluate(traced.initial_gradient, first, {}, adjoint=adjoint))

    def _evaluate(
        self, nodes: Sequence[Scalar], row: Value, known: Mapping[Scalar, Value], **inputs: list[Value]
    ) -> list[Value]:
        sources: dict[str, Callable[[int], Value]] = {
            "row": lambda column: self.maths.broadcast(self._datum(row, column)),
            "coefficient": self.coefficients.__getitem__,
            **{name: values.__getitem__ for name, values in inputs.items()},
        }
        return self.maths.evaluate(nodes, lambda name, position: sources[name](position), known)

    def _homes(self, row: Value, shift: int) -> list[Value]:
        """Where each element of this row's state lives: a register, or a lookup's cell."""
        homes = list(self.state)
        for lookup, start in zip(self.program.lookups, self.lookup_starts, strict=True):
            for key in lookup.keys:
                homes += self._cells(start + shift, self.b.fptosi(self._datum(row, key), INT), lookup.width)
        return homes

    def _tape(self, position: Value) -> list[Value]:
        return self._cells(2 * self.n_cells, position, len(self.taped))

    def _cells(self, start: int, index: Value, width: int) -> list[Value]:
        slot = partial(self._offset, index, width)
        places = (self._offset(slot(start + k), self.arg["n_threads"], self.arg["thread"]) for k in range(width))
        return [self._at("scratch", self.b.mul(place, INT(self.width))) for place in places]

    def _datum(self, row: Value, column: int) -> Value:
        return self.b.load(self._at("rows", self._offset(row, self.program.n_columns, column)), typ=DOUBLE)

    def _integer(self, array: str, index: Value) -> Value:
        return self.b.load(self._at(array, index), typ=INT)

    def _span(self, array: str, index: Value) -> tuple[Value, Value]:
        return self._integer(array, index), self._integer(array, self.b.add(index, INT(1)))

    def _offset(self, index: Value, stride: Value, within: Value) -> Value:
        stride, within = (INT(x) if isinstance(x, int) else x for x in (stride, within))
        return self.b.add(self.b.mul(index, stride), within)

    def _at(self, array: str, index: Value) -> Value:
        return self.b.gep(self.arg[array], [index], inbounds=True, source_etype=DOUBLE)

    def _variables(self, count: int) -> list[Value]:
        return [self.b.alloca(self.maths.type) for _ in range(count)]

    def _load(self, pointer: Value) -> Value:
        return self.b.load(pointer, align=8, typ=self.maths.type)

    def _store(self, pointers: Iterable[Value], values: Iterable[Value]) -> None:
        for pointer, value in zip(pointers, values, strict=True):
            self.b.store(value, pointer, align=8)

    def _add(self, pointers: Iterable[Value], values: Iterable[Value]) -> None:
        for pointer, value in zip(pointers, values, strict=True):
            self._store([pointer], [self.maths.apply("add", self._load(pointer), value)])

    @contextmanager
    def _loop(self, start: Value, end: Value, step: Value = None) -> Iterator[Value]:
        b, before = self.b, self.b.block
        test, body, after = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        counter = b.phi(INT)
        counter.add_incoming(start, before)
        b.cbranch(b.icmp_signed("<", counter, end), body, after)
        b.position_at_end(body)
        yield counter
        counter.add_incoming(b.add(counter, step or INT(1)), b.block)
        b.branch(test)
        b.position_at_end(after)


def optimised(module: Value, machine: Value) -> Value:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return parsed
