"""Arrays of numbers, of any shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tsf.errors import Error, SchemaError
from tsf.htypes.casting import as_array, cast, storable_dtype
from tsf.htypes.htype import Htype, Sample, Shape

_COPY_BYTES = 1 << 16


@dataclass(frozen=True)
class Generic(Htype):
    name = "generic"
    default_dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)
    plain = True

    def encode(self, value: Any) -> Sample:
        if isinstance(value, list | tuple) and not value:
            return Sample(b"", self._empty_shape())  # `[]` says nothing about the dtype.
        array = self._fit(value)
        self.check_shape(array.shape)
        return Sample(bytes_of(array), array.shape, array.dtype)

    def encode_many(self, values: Sequence[Any]) -> NDArray[Any] | None:
        if isinstance(values, list | tuple):
            kinds = set(map(type, values))
            if len(kinds) != 1 or not issubclass(kinds.pop(), int | float | np.number | np.bool_):
                return None
        try:
            array = self._fit(values)
            self.check_shape(array.shape[1:])
        except Error:
            return None  # Encoding them one by one will name the row.
        return array

    def decode(self, data: memoryview, shape: Shape) -> Any:
        array = np.frombuffer(data, self.dtype)
        return array.reshape(shape).copy() if shape else array[0]

    def _fit(self, value: Any) -> NDArray[Any]:
        array = as_array(value)
        if array.dtype.kind in "OSU":
            raise SchemaError(
                f"This {type(value).__name__} is not an array of numbers that fit 64 bits. "
                "Other values need another htype, such as 'text', 'json', 'bytes' or 'image'."
            )
        dtype = storable_dtype(array.dtype) if self.known_dtype is None else self.known_dtype
        return cast(array, dtype, may_round=self.dtype_declared)

    def _empty_shape(self) -> Shape:
        """`[]` in a tensor of shape `(None, 4)` is `(0, 4)`."""
        shape = (0, *(length or 0 for length in (self.shape or ())[1:]))
        self.check_shape(shape)
        return shape


def bytes_of(array: NDArray[Any]) -> bytes | memoryview:
    """The elements in C order. A large array is not copied if it lies that way already."""
    if array.nbytes <= _COPY_BYTES:
        return array.tobytes()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
