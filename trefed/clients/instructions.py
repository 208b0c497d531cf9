"""Two machine instructions that numba would not emit by itself, for use inside kernels."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_helpers: Any = cgutils

LANES = 4
"""A row's statistics come in planes of this many, which one vector instruction adds."""


def _add_lanes(typing: Any, table: Any, place: Any, lanes: Any) -> Any:
    """Do `table[place] += lanes` as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        data = context.make_array(table)(context, builder, arguments[0]).data
        target = builder.gep(builder.bitcast(data, vector.as_pointer()), [arguments[1]])
        added = vector(ir.Undefined)
        for lane, value in enumerate(_helpers.unpack_tuple(builder, arguments[2])):
            added = builder.insert_element(added, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(target, align=8), added), target, align=8)

    return types.void(table, types.int64, lanes), generate


def _prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to load the entry at an offset into a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), _helpers.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        call = _helpers.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), generate


add_lanes: Any = intrinsic(_add_lanes)
prefetch: Any = intrinsic(_prefetch)
