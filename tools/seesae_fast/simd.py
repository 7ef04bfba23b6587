"""Short vectors for the compiled trainers: LANES neighbouring entries of a matrix, as one value.

Left to itself, the compiler spends as long setting up a loop over 100 entries as running it, and
may sum in an order that depends on where the arrays lie in memory. These vectors have neither
fault, and LLVM maps them to whatever the processor has. They take +, - and *, and exist only in
compiled code. Nothing checks bounds, or that a row's entries lie next to each other.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 16
intrinsic: Any = extending.intrinsic  # its own type does not know that callers omit the context


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        entry = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(entry, LANES))


def _pointer(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """To the vector at (matrix, row, column)."""
    matrix = context.make_array(kinds[0])(context, builder, values[0])
    index = [context.cast(builder, values[i], kinds[i], types.intp) for i in (1, 2)]
    entry = cgutils.get_item_pointer(context, builder, kinds[0], matrix, index)
    return builder.bitcast(entry, context.get_value_type(Vector(kinds[0].dtype)).as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args, values), align=1)

    return (Vector(matrix.dtype)(matrix, row, column), code) if matrix.layout != "F" else None


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + LANES] = vector"""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _pointer(context, builder, signature.args, values), align=1)

    fits = matrix.layout != "F" and matrix.dtype == vector.dtype
    return (types.void(matrix, row, column, vector), code) if fits else None


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(None)
        first = builder.insert_element(empty, values[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return Vector(number)(number), code


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, by adding halves."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        while (n := sums.type.count) > 1:
            halves = (_shuffle(builder, sums, list(range(i, i + n // 2))) for i in (0, n // 2))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), code


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])  # allows FMA

        return a(a, b), code

    @extending.overload(operation)
    def implement(a: Any, b: Any) -> Any:
        def apply(a: Any, b: Any) -> Any:
            return lanewise(a, b)

        return apply if isinstance(a, Vector) and a == b else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
