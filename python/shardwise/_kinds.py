"""Sees any kind of array as a NumPy array that shares its memory, and gives results that kind.

No framework is imported here: an object can be a tensor only if its framework is loaded already.
"""

import array
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from shardwise._dtypes import extension_dtype, extension_name
from shardwise._errors import ArgumentError

NDArray = npt.NDArray[Any]


@dataclass(frozen=True, slots=True)
class Kind:
    """`wrap` turns a result into this kind. `is_array` says that it then still has a shape."""

    wrap: Callable[[NDArray], Any]
    is_array: bool = False
    is_writable: bool = False


Converted = tuple[NDArray, Kind | None]


def _to_torch(result: NDArray) -> Any:
    torch = sys.modules["torch"]
    name = extension_name(result.dtype)
    if name is None:
        return torch.from_numpy(result)
    return torch.from_numpy(result.view(f"i{result.itemsize}")).view(getattr(torch, name))


def _to_memoryview(result: NDArray) -> Any:
    try:
        return result.data
    except ValueError:  # Another rank chose a dtype that no buffer can describe.
        return result


TORCH = Kind(_to_torch, is_array=True, is_writable=True)
_LIST = Kind(np.ndarray.tolist)
_TUPLE = Kind(lambda result: tuple(result.tolist()) if result.ndim else result.item())
_NUMPY_SCALAR = Kind(lambda result: result[()])
_MEMORYVIEW = Kind(_to_memoryview)


def _host_array_of_tensor(tensor: Any) -> NDArray:
    torch = sys.modules["torch"]
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8", "float4")) or name == "complex32":
        size = tensor.element_size()
        bits: NDArray = tensor.view(getattr(torch, f"int{8 * size}")).numpy()
        return bits.view(extension_dtype(name, size))
    values: NDArray = tensor.numpy()
    return values


def _from_torch(tensor: Any, name: str, writes: bool) -> Converted:
    if tensor.requires_grad:
        raise ArgumentError(
            f"{name} requires grad, which this call would lose; use the functions of "
            "shardwise.torch, or pass its detach()"
        )
    if not tensor.is_cpu:
        raise ArgumentError(f"{name} is on {tensor.device}, but this call takes host memory")
    if tensor.is_conj() or tensor.is_neg():
        if writes:
            raise ArgumentError(f"{name} is a lazily conjugated or negated view")
        tensor = tensor.resolve_conj().resolve_neg()
    if writes:
        # Autograd can't see a write through the memory, and must not trust a saved copy after it.
        sys.modules["torch"].autograd.graph.increment_version(tensor)
    return _host_array_of_tensor(tensor), TORCH


def _require_jax_dtype(dtype: np.dtype[Any]) -> None:
    if sys.modules["jax"].dtypes.canonicalize_dtype(dtype) != dtype:
        raise ArgumentError(f"JAX would narrow {dtype}; set jax_enable_x64, or use NumPy arrays")


def _from_jax(x: Any, name: str, writes: bool) -> Converted:
    jax = sys.modules["jax"]
    if writes:
        raise ArgumentError(f"{name} is a JAX array, which can't be written")
    if isinstance(x, jax.core.Tracer):
        raise ArgumentError(f"{name} is being traced by jit, grad or vmap; use shardwise.jax there")
    device, *others = x.devices()
    if others or device.platform != "cpu":
        raise ArgumentError(f"{name} is on {x.devices()}, but this call takes one CPU's memory")
    _require_jax_dtype(x.dtype)

    def wrap(result: NDArray) -> Any:
        _require_jax_dtype(result.dtype)
        return jax.device_put(result, device, may_alias=True)

    return np.asarray(x), Kind(wrap, is_array=True)


def _from_numpy(x: NDArray, name: str, writes: bool) -> Converted:
    if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
        raise ArgumentError(f"{name} is a masked array, whose mask would be lost")
    if x.dtype.byteorder in "=|" or x.dtype.isnative:
        return np.asarray(x), None
    if writes:
        raise ArgumentError(f"{name} has the foreign byte order {x.dtype.str}")
    return np.asarray(x, x.dtype.newbyteorder("=")), None


def _array_of_numbers(x: object) -> NDArray:
    values = np.array(x)
    # NumPy rounds integers to floats when only some of them fit an int64.
    if values.size > 1 and values.dtype == np.float64 and values.max() >= 2.0**63:
        exact = np.array(x, object)
        if all(isinstance(each, int | np.integer) for each in exact.flat):
            return exact if values.min() < 0 else exact.astype(np.uint64)
    return values


def _holds_mask(x: object, ndim: int) -> bool:
    if isinstance(x, list | tuple):
        return ndim > 1 and any(_holds_mask(each, ndim - 1) for each in x)
    return "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray)


def _from_python(x: object, name: str, kind: Kind) -> Converted:
    try:
        values = _array_of_numbers(x)
    except ValueError as error:
        raise ArgumentError(f"{name} must hold numbers in a regular shape: {error}") from None
    if values.dtype.kind in "OU":
        raise ArgumentError(f"{name} must hold numbers of one type of at most 64 bits")
    if values.ndim > 1 and _holds_mask(x, values.ndim):
        raise ArgumentError(f"{name} holds a masked array, whose mask would be lost")
    return values, kind


def _raw_kind(dtype: np.dtype[Any], from_bytes: Callable[[bytes], Any]) -> Kind:
    """A result of another dtype, which another rank chose, stays a NumPy array."""
    return Kind(lambda result: from_bytes(result.tobytes()) if result.dtype == dtype else result)


def _from_buffer(x: Any, name: str, writes: bool) -> Converted:
    values, _ = _from_numpy(np.asarray(memoryview(x)), name, writes)
    if isinstance(x, array.array):
        return values, _raw_kind(values.dtype, lambda data: array.array(x.typecode, data))
    if isinstance(x, bytes | bytearray):
        return values, _raw_kind(values.dtype, bytes if isinstance(x, bytes) else bytearray)
    return values, _MEMORYVIEW if isinstance(x, memoryview) else None


def _from_protocol(x: Any, name: str, writes: bool) -> Converted:
    if hasattr(x, "__array_interface__"):
        return _from_numpy(np.asarray(x), name, writes)
    if hasattr(x, "__dlpack__"):
        has_namespace = hasattr(x, "__array_namespace__")
        kind = Kind(x.__array_namespace__().from_dlpack, is_array=True) if has_namespace else None
        return np.from_dlpack(x), kind
    try:
        return _from_buffer(x, name, writes)
    except TypeError:
        what = "None" if x is None else f"a {type(x).__name__}"
        raise ArgumentError(f"{name} must be an array, a list or a number, not {what}") from None


def convert(x: Any, name: str, writes: bool) -> Converted:
    """The array that `x` stands for, and its kind, which is None for NumPy's."""
    if isinstance(x, np.ndarray):
        return _from_numpy(x, name, writes)
    if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
        return _from_torch(x, name, writes)
    if "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array):
        return _from_jax(x, name, writes)
    if not isinstance(x, np.generic | int | float | complex | list | tuple | range):
        return _from_protocol(x, name, writes)
    if writes:
        raise ArgumentError(f"{name} must be an array, not a {type(x).__name__}")
    if isinstance(x, np.generic):
        return np.array(x), _NUMPY_SCALAR
    return _from_python(x, name, _TUPLE if isinstance(x, tuple) else _LIST)


def as_indices(x: Any, name: str) -> NDArray:
    """Integers of any kind, also a range, as a flat int64 array."""
    values = convert(typed_indices(x), name, False)[0]
    if values.ndim != 1 or (values.size > 0 and values.dtype.kind not in "iu"):
        raise ArgumentError(f"{name} must be flat integers, not {values.dtype}{values.shape}")
    if values.dtype == np.uint64 and values.size > 0 and values.max() >= 2**63:
        raise ArgumentError(f"{name} holds {values.max()}, which is out of range")
    return values.astype(np.int64, copy=False)


def typed_indices(x: Any) -> Any:
    """An empty list or range has no dtype to go by; as indices it is integers."""
    return np.empty(0, np.int64) if isinstance(x, list | tuple | range) and not x else x


def read_dtype(dtype: Any) -> tuple[np.dtype[Any], Kind | None]:
    """A dtype of NumPy or PyTorch, or its name, and the kind of array that has such a dtype."""
    if "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype):
        return _host_array_of_tensor(sys.modules["torch"].empty(0, dtype=dtype)).dtype, TORCH
    if isinstance(dtype, str) and dtype == "bfloat16":
        return extension_dtype(dtype, 2), None
    try:
        read = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(f"{dtype!r} is not a dtype") from error
    if read.byteorder not in "=|" and not read.isnative:
        raise ArgumentError(f"dtype {read.str} has a foreign byte order")
    return read, None
