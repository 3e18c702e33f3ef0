"""``Lanes`` on CUDA, where a thread has one pixel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.cuda.extending import intrinsic

from arraykit.kernels import filters, steps
from arraykit.kernels.cuda.access import GLOBAL, conversions, ptx
from arraykit.kernels.elements import FLOAT32, FLOAT64, Intrinsic
from arraykit.kernels.lanes import Code, Lanes, Values

# With its rounding spelled out, a product is never fused with a sum.
_INSTRUCTIONS = {
    "mul": "mul.rn.{0}", "div": "div.rn.{0}", "fma": "fma.rn.{0}", "sqrt": "sqrt.rn.{0}",
    "floor": "cvt.rmi.{0}.{0}", "rint": "cvt.rni.{0}.{0}",
}  # fmt: skip


class CudaCode(Code):
    conversions = conversions

    def compute(self, operation: str, *values: ir.Value) -> ir.Value:
        kind = values[0].type
        return ptx(self.builder, _INSTRUCTIONS[operation].format(kind.intrinsic_name), kind, *values)

    def pointer(self, address: ir.Value, pointee: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address, pointee.as_pointer(GLOBAL))


def traced(
    results: int, parameters: tuple[Any, ...], function: Callable[..., Values], precision: np.dtype = FLOAT32
) -> Intrinsic:
    """Turns a function of ``Lanes`` into one that kernels call with a tuple of the types ``parameters``.

    That one returns a tuple of ``results`` values, as ``precision``.
    """
    result = types.UniTuple(from_dtype(precision), results)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        code = CudaCode(builder)
        given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
        values = (context.cast(builder, *pair, kind) for pair, kind in zip(given, parameters, strict=True))
        floats = map(
            Lanes.double if precision == FLOAT64 else Lanes.single, function(*(Lanes(code, v) for v in values))
        )
        return context.make_tuple(builder, result, [each.value for each in floats])

    return intrinsic(lambda _, arguments: (result(arguments), emit))


def stepper(channels: int, precision: np.dtype) -> Intrinsic:
    """Makes ``run((steps, count, x, y, a, b, c, d))``, which applies the steps to a pixel of channels a to d."""
    parameters = types.int64, types.int64, types.int32, types.int32, *[from_dtype(precision)] * 4
    return traced(
        channels,
        parameters,
        lambda at, count, x, y, *pixel: steps.run_steps(at, count, x, y, list(pixel[:channels])),
        precision,
    )


smooth_weight = traced(1, (types.int32, types.float32), lambda kind, share: [filters.smooth_weight(kind, share)])
