"""What kernels need to work together: calling one another by address, and counting across threads."""

from llvmlite import ir
from numba.core import cgutils, types

from arraykit.kernels.cpu.vectors import define, pointer, read
from arraykit.kernels.elements import I32, I64

MAX_ARGUMENTS = 16

_RETURNED_NONE = -2  # Numba's status, like 0, of a call that raised nothing


def _emit_call(builder: ir.IRBuilder, address: ir.Value, arguments: ir.Value) -> ir.Value:
    """Calls a kernel by Numba's convention: places for the result and an exception, and then the arguments.

    Each kernel is given all ``MAX_ARGUMENTS`` words. On Linux an argument takes a whole register or stack slot, and the
    caller clears the stack, so a kernel simply does not see the words that it has no use for.
    """
    places = [cgutils.alloca_once(builder, I64) for _ in range(2)]
    words = [read(builder, arguments, I64, 8 * place) for place in range(MAX_ARGUMENTS)]
    signature = ir.FunctionType(I32, [value.type for value in (*places, *words)])
    status = builder.call(builder.inttoptr(address, signature.as_pointer()), [*places, *words])
    return builder.or_(*(builder.icmp_signed("==", status, I32(good)) for good in (0, _RETURNED_NONE)))


call_kernel = define(types.boolean(types.int64, types.int64), _emit_call)
"""``call_kernel(address, arguments)`` calls a kernel whose arguments are all integers or flags.

It is False if that raised.
"""

fetch_add = define(
    types.int64(types.int64, types.int64),
    lambda builder, at, step: builder.atomic_rmw("add", pointer(builder, at, I64), step, "monotonic"),
)
"""``fetch_add(address, step)``: adds to an int64 atomically, and gives its value before."""
