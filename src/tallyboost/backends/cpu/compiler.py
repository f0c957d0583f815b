"""Compiles CPU kernels with Numba. Imported only when the cache lacks one.

Under NUMBA_BOUNDSCHECK=1 a kernel fails at an index out of bounds. Numba checks plain indexing, and
`_Memory` the operations written here. Every NUMBA_ variable is part of the cache's key.
"""

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from tallyboost.backends.cpu import intrinsics
from tallyboost.backends.kernels import Kernel, Signature, compiler_type
from tallyboost.formulas import primitives

I16, I32, I64, BYTES = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()

# Kernels never allocate, so reference counting, which threads would fight over, is off.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_registered: set[Callable[..., Any]] = set()


class _Memory:
    """A contiguous array, as the operations written in LLVM see it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self.data = self._array.data

    def at(self, *steps: Any, unit: Any = None, kind: Any = None) -> Any:
        """The address of a `kind` after these numbers of `unit`s. Both default to an element."""
        context, builder, array = self._context, self._builder, self._array
        address = builder.bitcast(self.data, unit.as_pointer()) if unit else self.data
        for step in steps:
            address = builder.gep(address, [step])
        address = builder.bitcast(address, kind.as_pointer()) if kind else address
        if context.enable_boundscheck:
            offset = builder.sub(builder.ptrtoint(address, I64), builder.ptrtoint(self.data, I64))
            size = context.get_abi_sizeof(address.type.pointee)
            room = builder.sub(builder.mul(array.nitems, array.itemsize), I64(size - 1))
            cgutils.do_boundscheck(context, builder, offset, room)
        return address


def _supply(stub: Callable[..., Any], result: Any, *kinds: Any) -> Callable[..., None]:
    """Implements `stub` in LLVM. A kind of None takes an argument as it is, or as `_Memory`."""

    def register(emit: Callable[..., Any]) -> None:
        @numba.extending.type_callable(stub)
        def typer(_: Any) -> Any:
            def result_type(*given: Any) -> Any:
                return result or given[0]

            result_type.pysig = numba.core.utils.pysignature(stub)  # type: ignore[attr-defined]
            return result_type

        @numba.extending.lower_builtin(stub, *[types.Any] * len(kinds))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                _Memory(context, builder, given, value)
                if isinstance(given, types.Array)
                else context.cast(builder, value, given, kind or given)
                for value, given, kind in zip(values, signature.args, kinds, strict=True)
            ]
            value = emit(builder, *operands)
            return context.get_dummy_value() if result is types.none else value

    return register


def _declare(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@_supply(primitives.fma, None, None, None, None)
def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fma(a, b, c)


@_supply(primitives.sqrt, None, None)
def _sqrt(builder: Any, value: Any) -> Any:
    return _declare(builder, f"llvm.sqrt.{value.type.intrinsic_name}", value.type, value)


@_supply(primitives.float_bits, types.int32, types.float32)
def _float_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, I32)


@_supply(primitives.bits_float, types.float32, types.int32)
def _bits_float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.FloatType())


@_supply(primitives.double_bits, types.int64, types.float64)
def _double_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, I64)


@_supply(primitives.bits_double, types.float64, types.int64)
def _bits_double(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@_supply(primitives.nearest_int, types.int32, types.float32)
def _nearest_int(builder: Any, value: Any) -> Any:
    return builder.fptosi(_declare(builder, "llvm.rint.f32", value.type, value), I32)


@_supply(primitives.either, types.int64, types.boolean, types.int64, types.int64)
def _either(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    choice = builder.select(condition, if_true, if_false)
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))
    return choice


@_supply(primitives.load_four, types.UniTuple(types.int32, 4), None, types.int64)
def _load_four(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(data.at(index, unit=ir.ArrayType(I32, 4)))


def _atomic(stub: Callable[..., Any], operation: str) -> None:
    @_supply(stub, types.int64, None, types.int64, types.int64)
    def emit(builder: Any, data: Any, index: Any, value: Any) -> Any:
        return builder.atomic_rmw(operation, data.at(index), value, "seq_cst")


_atomic(primitives.atomic_add, "add")
_atomic(primitives.atomic_max, "max")
_atomic(intrinsics.atomic_swap, "xchg")


@_supply(primitives.tally, types.none, None, types.int64, types.int64)
def _tally(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store(builder.add(builder.load(data.at(index)), value), data.at(index))


@_supply(intrinsics.atomic_load, types.int64, None, types.int64)
def _atomic_load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load_atomic(data.at(index), "acquire", 8)


@_supply(intrinsics.add_to_cells, types.none, None, None, types.int64, types.uint64, None)
def _add_to_cells(builder: Any, cells: Any, pairs: Any, pair: Any, word: Any, firsts: Any) -> None:
    kind = ir.VectorType(I64, 2)
    addend = builder.load(pairs.at(pair, unit=kind), align=8)
    for byte, first in enumerate(cgutils.unpack_tuple(builder, firsts)):
        code = builder.and_(builder.lshr(word, I64(8 * byte)), I64(255))
        cell = cells.at(first, code, unit=kind)
        builder.store(builder.add(builder.load(cell, align=8), addend), cell, align=8)


def _run_at(
    builder: Any, data: Any, index: Any, value: Any, size: int = 64
) -> tuple[Any, Any, Any]:
    """The address of so many elements, those elements, and as many copies of `value`."""
    kind = ir.VectorType(value.type, size)
    address = data.at(index, kind=kind)
    first = builder.insert_element(kind(None), value, I32(0))
    copies = builder.shuffle_vector(first, first, ir.VectorType(I32, size)(None))
    return address, builder.load(address, align=1), copies


@_supply(intrinsics.equal_bytes, types.int64, None, types.int64, types.uint8)
def _equal_bytes(builder: Any, *run: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned("==", *_run_at(builder, *run)[1:]), I64)


@_supply(intrinsics.bits_below, types.int64, None, types.int64, types.float32)
def _bits_below(builder: Any, *run: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered("<", *_run_at(builder, *run)[1:]), I64)


def _marker(stub: Callable[..., Any], compare: Callable[..., Any]) -> None:
    """Storing each quarter apart spares the one port that both compares and joins masks."""

    @_supply(stub, types.none, None, types.int64, None, types.int64, types.float32)
    def emit(builder: Any, masks: Any, word: Any, data: Any, index: Any, value: Any) -> None:
        quarters = masks.at(word, kind=ir.ArrayType(I16, 4))
        for part in range(4):
            run = _run_at(builder, data, builder.add(index, I64(16 * part)), value, 16)[1:]
            bits = builder.bitcast(compare(builder, ">=", *run), I16)
            builder.store(bits, builder.gep(quarters, [I32(0), I32(part)]))


_marker(intrinsics.mark_at_least, ir.IRBuilder.fcmp_ordered)
_marker(intrinsics.mark_not_below, ir.IRBuilder.fcmp_unordered)


@_supply(intrinsics.turn_square, types.none, *[None, types.int64, types.int64] * 2)
def _turn_square(builder: Any, *both: Any) -> None:
    def addresses(data: Any, index: Any, step: Any) -> list[Any]:
        kind = ir.VectorType(ir.FloatType(), 16)
        return [data.at(index, builder.mul(step, I64(k)), kind=kind) for k in range(16)]

    runs = [builder.load(address, align=4) for address in addresses(*both[:3])]
    zips = [ir.VectorType(I32, 16)([h + k // 2 + k % 2 * 16 for k in range(16)]) for h in (0, 8)]
    for _ in range(4):  # each perfect shuffle moves one bit from the row's number to the column's
        runs = [builder.shuffle_vector(runs[k], runs[k + 8], own) for k in range(8) for own in zips]
    for run, address in zip(runs, addresses(*both[3:]), strict=True):
        builder.store(run, address, align=4)


@_supply(intrinsics.add_where, types.none, None, types.int64, types.int64, types.uint16)
def _add_where(builder: Any, data: Any, index: Any, bits: Any, value: Any) -> None:
    address, found, addends = _run_at(builder, data, index, value)
    chosen = builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64))
    builder.store(builder.select(chosen, builder.add(found, addends), found), address, align=1)


@_supply(intrinsics.divide_bits, types.none, None, None, types.int64, types.int64)
def _divide_bits(builder: Any, data: Any, step: Any, parts: Any, planes: Any) -> None:
    mask = functools.partial(data.at, unit=ir.VectorType(I64, 8))
    rows, *tests = (builder.load(mask(i), align=8) for i in cgutils.unpack_tuple(builder, step))
    right = builder.and_(rows, tests[0])
    left = builder.xor(rows, right)
    insides = builder.and_(left, tests[1]), builder.and_(right, tests[2])
    quarters = builder.xor(left, insides[0]), insides[0], builder.xor(right, insides[1]), insides[1]
    for place, quarter in enumerate(quarters):
        builder.store(quarter, mask(builder.add(parts, I64(place))), align=8)
    for place, inside in enumerate([right, builder.or_(*insides)]):
        plane = mask(builder.add(planes, I64(place)))
        builder.store(builder.or_(builder.load(plane, align=8), inside), plane, align=8)


_supply(intrinsics.count_ones, types.int64, types.int64)(lambda builder, bits: builder.ctpop(bits))
_supply(intrinsics.lowest_one, types.int64, types.int64)(
    lambda builder, bits: builder.cttz(bits, cgutils.false_bit)
)


@_supply(primitives.prefetch, types.none, None, types.int64)
def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data.data, [index]), BYTES)  # any address is harmless
    _declare(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


@_supply(intrinsics.call_kernel, types.int32, *[types.int64] * 4)
def _call_kernel(builder: Any, address: Any, *arguments: Any) -> Any:
    # Numba's convention: a status, with pointers for the result and the exception in front.
    outputs = [cgutils.alloca_once(builder, BYTES) for _ in range(2)]
    kind = ir.FunctionType(I32, [value.type for value in (*outputs, *arguments)])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), [*outputs, *arguments])


@_supply(intrinsics.call_plain, types.none, types.int64, types.int64)
def _call_plain(builder: Any, address: Any, pointer: Any) -> None:
    kind = ir.FunctionType(I32, [I64, I32])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [pointer, I32(1)])


_supply(primitives.team_lane, types.int64)(lambda builder: I64(0))
_supply(primitives.team_size, types.int64)(lambda builder: I64(1))
_supply(primitives.team_sum, types.int64, types.int64)(lambda builder, value: value)
_supply(primitives.team_scan, types.int64, types.int64)(lambda builder, value: value)
_supply(primitives.team_pick, *[types.int64] * 3)(lambda builder, value, lane: value)
_supply(primitives.team_sync, types.none)(lambda builder: None)
_supply(primitives.team_max, types.int64, types.int64)(lambda builder, value: value)


def _rebuild(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """The inverse of `kernels.flatten`."""
    if isinstance(kind, types.BaseTuple):
        members = [_rebuild(context, builder, member, words) for member in kind]
        return context.make_tuple(builder, kind, members)
    if not isinstance(kind, types.Array):
        return builder.bitcast(next(words), context.get_value_type(kind))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(kind.ndim)]
    itemsize = I64(np.dtype(kind.dtype.name).itemsize)
    strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=itemsize))[::-1]
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()


def _entry_of(kernel: Kernel, n_arguments: int, unpack: Any) -> Any:
    """Numba inlines the kernel, which LLVM would otherwise compile twice. It cannot inline a call
    with starred arguments, so they are spelt out."""
    names = "".join(f"a{index}, " for index in range(n_arguments))
    scope = {"__name__": __name__, "unpack": unpack, "kernel": numba.njit(inline="always")(kernel)}
    body = f"({names}) = unpack(address); kernel(task, worker, {names})"
    exec(f"def entry(address, task, worker): {body}", scope)
    return scope["entry"]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of objects, and looking through them takes an eighth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def build(kernel: Kernel, signature: Signature) -> tuple[str, bytes]:
    """The symbol and object code of `entry(address of the words, task, worker)`."""
    for function in {*primitives.COMPILED} - _registered:
        register_jitable(forceinline=True, **OPTIONS)(function)
        _registered.add(function)
    kind = compiler_type(signature, types)

    @intrinsic
    def unpack(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            base = builder.inttoptr(values[0], I64.as_pointer())
            words = (builder.load(builder.gep(base, [I64(i)])) for i in itertools.count())
            return _rebuild(context, builder, kind, words)

        return kind(address), emit

    entry = _entry_of(kernel, len(kind), unpack)
    arguments = (types.int64,) * 3
    result = numba.njit([arguments], no_cpython_wrapper=True, **OPTIONS)(entry).overloads[arguments]
    _, _, (code, _) = result.library.serialize_using_object_code()
    return result.fndesc.mangled_name, code
