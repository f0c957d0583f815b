"""Compiles GPU kernels with numba-cuda-mlir. Imported only when the cache lacks one."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any

from numba_cuda_mlir import compiler, cuda, extending, lowering_utilities, types
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, builtin, llvm

from tallyboost.backends.kernels import Kernel, Signature, compiler_type, name_of
from tallyboost.formulas import primitives
from tallyboost.formulas.primitives import f32, i32, i64


def _load_four(array: Any, index: Any) -> Any:
    four = cuda.vector.load(array, 4 * index, 4, alignment=16)
    return four.x, four.y, four.z, four.w


def _team_sum(value: Any) -> Any:
    total = i64(value)
    for step in range(5):
        total += cuda.shfl_xor_sync(-1, total, 1 << step)
    return total


def _team_scan(value: Any) -> Any:
    total = i64(value)
    for step in range(5):
        before = cuda.shfl_up_sync(-1, total, 1 << step)
        total += before if cuda.threadIdx.x & 31 >= 1 << step else 0
    return total


def _tally(array: Any, index: Any, value: Any) -> None:
    cuda.atomic.add(array, index, i64(value))


def _team_sync() -> None:
    cuda.syncwarp()


def _team_max(value: Any) -> Any:
    top = i64(value)
    for step in range(5):
        top = max(top, cuda.shfl_xor_sync(-1, top, 1 << step))
    return top


_PRIMITIVES: dict[Callable[..., Any], Callable[..., Any]] = {
    primitives.fma: lambda a, b, c: cuda.fma(a, b, c),
    primitives.sqrt: lambda value: math.sqrt(value),
    primitives.float_bits: lambda value: cuda.libdevice.float_as_int(f32(value)),
    primitives.bits_float: lambda bits: cuda.libdevice.int_as_float(i32(bits)),
    primitives.double_bits: lambda value: cuda.libdevice.double_as_longlong(value),
    primitives.bits_double: lambda bits: cuda.libdevice.longlong_as_double(i64(bits)),
    primitives.nearest_int: lambda value: cuda.libdevice.float2int_rn(value),
    primitives.atomic_add: lambda array, index, value: cuda.atomic.add(array, index, i64(value)),
    primitives.atomic_max: lambda array, index, value: cuda.atomic.max(array, index, i64(value)),
    primitives.tally: _tally,
    primitives.either: lambda condition, a, b: i64(a) if condition else i64(b),
    primitives.load_four: _load_four,
    primitives.prefetch: lambda array, index: None,
    primitives.team_lane: lambda: i64(cuda.threadIdx.x & 31),
    primitives.team_size: lambda: 32,
    primitives.team_sum: _team_sum,
    primitives.team_scan: _team_scan,
    primitives.team_pick: lambda value, lane: cuda.shfl_sync(-1, i64(value), i32(lane)),
    primitives.team_sync: _team_sync,
    primitives.team_max: _team_max,
}


@functools.cache
def _for_device(function: Callable[..., Any]) -> Any:
    """A device function made from a copy of `function` that calls device functions in turn.

    Registering the original as an overload would work too, but the compiler builds an overload
    afresh at every call, which takes time exponential in the depth of calls.
    """
    body = _PRIMITIVES.get(function, function)
    scope = {**body.__globals__, "cuda": cuda}
    known = {id(other) for other in (*primitives.COMPILED, *_PRIMITIVES)}
    for name in body.__code__.co_names:
        if id(scope.get(name)) in known:
            scope[name] = _for_device(scope[name])
    cells = tuple(CellType(_for_device(cell.cell_contents)) for cell in body.__closure__ or ())
    copy = FunctionType(body.__code__, scope, closure=cells)
    copy.__qualname__ = re.sub(r"\W", "_", name_of(function))  # symbols must not clash
    return cuda.jit(copy, device=True, inline="never")  # the later LLVM stage inlines it


def _word_types(kind: Any) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return [word for member in kind for word in _word_types(member)]
    if isinstance(kind, types.Array):
        return [types.CPointer(kind.dtype), *[types.int64] * kind.ndim]
    return [kind]


def _rebuild(builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """The inverse of `kernels.flatten`. Strides come from the shape, so the last is a known 1."""
    if isinstance(kind, types.BaseTuple):
        return tuple(_rebuild(builder, member, words) for member in kind)
    if not isinstance(kind, types.Array):
        return next(words)
    data, shape = next(words), [next(words) for _ in range(kind.ndim)]
    word = ir.IntegerType.get_signless(64)
    fields = [([0], data), ([1], data), ([2], arith.constant(word, 0))]
    stride = arith.constant(word, 1)
    for axis in reversed(range(kind.ndim)):
        fields += [([3, axis], shape[axis]), ([4, axis], stride)]
        stride = arith.muli(stride, shape[axis])
    memref = llvm.UndefOp(lowering_utilities.memref_descriptor_type(kind.ndim)).result
    for position, value in fields:
        where = ir.DenseI64ArrayAttr.get(position)
        memref = llvm.insertvalue(container=memref, value=value, position=where)
    return builtin.unrealized_conversion_cast([builder.get_mlir_type(kind)], [memref])


def compile_kernel(kernel: Kernel, signature: Signature, bounds: tuple[int, int]) -> Any:
    """Compiles for the current GPU. `bounds` are the threads a block and blocks a processor."""
    kind, body = compiler_type(signature, types), _for_device(kernel)

    @extending.intrinsic
    def unpack(_: Any, words: Any) -> Any:
        def emit(builder: Any, target: Any, arguments: Any, _: Any) -> None:
            builder.store_var(target, _rebuild(builder, kind, iter(builder.load_var(arguments[0]))))

        return kind(words), emit

    def entry(words):  # type: ignore[no-untyped-def]  # annotations would be read as a signature
        body(*unpack(words))

    extending.refresh_registries()
    entry.__qualname__ = kernel.__qualname__.partition(".")[0]
    # Only whole-program code gets the faster atomic that returns nothing.
    jitted = cuda.jit(entry, launch_bounds=bounds, lto=True)
    return compiler.CompileResult(jitted.compile(types.void(types.Tuple(_word_types(kind)))))
