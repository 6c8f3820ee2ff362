"""Sees tensors as flat NumPy arrays, since `torch.distributed` goes by counts and not by shapes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from shardwise._errors import ArgumentError
from shardwise._kinds import NDArray, read_dtype

Tensors = Sequence[Any]


class Refusal(Exception):
    """A wrong argument that only this rank knows of so far.

    Given to a collective as its array, it makes every rank raise the reason.
    """

    @property
    def __array_interface__(self) -> dict[str, Any]:
        raise ArgumentError(str(self))


class _Memory:
    """Lends a tensor's memory. `Tensor.numpy` would forbid resizing it for good, as FSDP must."""

    __slots__ = ("__array_interface__", "tensor")

    def __init__(self, tensor: Any, interface: dict[str, Any]) -> None:
        self.tensor = tensor
        self.__array_interface__ = interface


@functools.cache
def _element(torch_dtype: Any) -> tuple[np.dtype[Any], str]:
    """NumPy's dtype, and the nearest thing to it that the array interface can name."""
    try:
        dtype = read_dtype(torch_dtype)[0]
    except (TypeError, RuntimeError):
        raise Refusal(f"tensors of {torch_dtype} can't be moved") from None
    return dtype, dtype.str if dtype.isbuiltin == 1 else f"u{dtype.itemsize}"


def _view(tensor: Any) -> NDArray:
    """Shares the tensor's memory. It is flat if the tensor is contiguous."""
    if type(tensor) is not torch.Tensor and hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()  # The result of a functional collective.
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        raise Refusal(f"a tensor is {tensor.layout} on {tensor.device}, not dense on the CPU")
    if tensor.is_conj() or tensor.is_neg():
        raise Refusal("a tensor is a lazy view; pass its resolve_conj().resolve_neg()")
    dtype, typestr = _element(tensor.dtype)
    count, address = tensor.numel(), tensor.data_ptr()
    if count == 0:
        return np.empty(0, dtype)
    if address in (0, tensor.storage_offset() * dtype.itemsize):
        raise Refusal(f"a {type(tensor).__name__} has no memory of its own")
    interface = {"data": (address, False), "typestr": typestr, "shape": (count,), "version": 3}
    if not tensor.is_contiguous():
        interface["shape"] = tuple(tensor.shape)
        interface["strides"] = tuple(step * dtype.itemsize for step in tensor.stride())
    array = np.asarray(_Memory(tensor, interface))
    return array if array.dtype is dtype else array.view(dtype)


@functools.lru_cache(maxsize=256)
def _flat_memory(address: int, count: int, torch_dtype: Any) -> NDArray:
    dtype, typestr = _element(torch_dtype)
    interface = {"data": (address, False), "typestr": typestr, "shape": (count,), "version": 3}
    return np.asarray(_Memory(None, interface)).view(dtype)


def borrow_plain(tensor: Any) -> NDArray | None:
    """A quick flat view of a contiguous, dense CPU tensor, which it does not keep alive."""
    if (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.is_contiguous()
    ):
        address, dtype = tensor.data_ptr(), tensor.dtype
        if address > tensor.storage_offset() * dtype.itemsize:
            return _flat_memory(address, tensor.numel(), dtype)
    return None


def _views(tensors: Tensors) -> list[NDArray]:
    views = [_view(tensor) for tensor in tensors]
    if len(views) != 1 and len({view.dtype for view in views}) != 1:
        raise Refusal(f"expected tensors of one dtype, not {[each.dtype for each in tensors]}")
    return views


def _joined(views: list[NDArray]) -> NDArray:
    return views[0].reshape(-1) if len(views) == 1 else np.concatenate(views, axis=None)


def read(tensors: Tensors) -> NDArray:
    """The tensors' elements, end to end. One contiguous tensor is not copied."""
    return _joined(_views(tensors))


class Output:
    """`array` stands for the tensors' elements, end to end, and `finish` puts them there."""

    __slots__ = ("_targets", "array")

    def __init__(self, tensors: Tensors, *, is_input: bool = False) -> None:
        views = _views(tensors)
        self._targets: Sequence[NDArray] = views
        if len(views) == 1 and views[0].ndim == 1:
            self.array, self._targets = views[0], ()
        elif any(_repeats(view) for view in views):
            raise Refusal("an output is an expanded tensor, whose elements share memory")
        elif is_input:
            self.array = _joined(views)
        else:
            self.array = np.empty(sum(view.size for view in views), views[0].dtype)

    def finish(self) -> None:
        start = 0
        for target in self._targets:
            target[...] = self.array[start : start + target.size].reshape(target.shape)
            start += target.size


def _repeats(view: NDArray) -> bool:
    return any(step == 0 and n > 1 for step, n in zip(view.strides, view.shape, strict=True))
