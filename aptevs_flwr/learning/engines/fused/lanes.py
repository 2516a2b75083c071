"""Sixteen float32 values as one number in numba's code.

LLVM maps them to the processor's widest vectors. Left to find vectors itself, it gives up on
loops that touch as many rows as these kernels do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 16
# Untyped, since Numba's own types do not describe how compiled code calls these.
intrinsic: Any = extending.intrinsic
kernel: Any = njit(cache=True, nogil=True, error_model="numpy")
reordering: Any = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
inlined: Any = njit(forceinline=True, error_model="numpy")

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind is _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    zeros = ir.IntType(32)
    first = builder.insert_element(_VECTOR(None), number, zeros(0))
    return builder.shuffle_vector(first, first, ir.VectorType(zeros, WIDTH)(None))


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A plain number among the operands stands for sixteen equal ones."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pairs = zip(operands, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return generate


def _define(symbol: Any, instruction: str) -> None:
    emit = _elementwise(lambda ir, a, b: getattr(ir, instruction)(a, b, flags=["contract"]))
    apply = intrinsic(lambda typing, a, b: (_LANES(a, b), emit))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def full(typing: Any, number: Any) -> Any:
    return _LANES(number), _elementwise(lambda ir, lanes: lanes)


@intrinsic
def where_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    emit = _elementwise(lambda ir, a, b, x, y: ir.select(ir.fcmp_ordered(">", a, b), x, y))
    return _LANES(a, b, then, otherwise), emit


def _address(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    kind = signature.args[0]
    indices = cgutils.unpack_tuple(builder, operands[1])
    array = context.make_array(kind)(context, builder, operands[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """From `array[index]` on, along the last axis. Bounds are not checked."""
    return _LANES(array, index), lambda context, builder, signature, operands: builder.load(
        _address(context, builder, signature, operands), align=4
    )


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.store(operands[2], _address(context, builder, signature, operands), align=4)
        return context.get_dummy_value()

    return types.none(array, index, lanes), generate
