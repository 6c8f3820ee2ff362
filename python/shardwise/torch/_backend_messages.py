"""Sends and receives that never block, and complete in any order."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from shardwise import _calls
from shardwise._errors import ArgumentError, Error
from shardwise._group import Group
from shardwise._kinds import NDArray
from shardwise.torch._backend_buffers import Output, Refusal, Tensors, read
from shardwise.torch._backend_work import Work

_SENDER = "from rank "
_POLL_SECONDS = 0.001


@functools.lru_cache(maxsize=1024)
def _signed(dtype: np.dtype[Any], sender: int) -> np.dtype[Any]:
    """A started `recv` does not name the sender, so that travels in the message's dtype."""
    return np.dtype([(f"{_SENDER}{sender}", dtype)])


class _Message(Work):
    """The library moves the data. Whichever thread first finds that done settles the Work."""

    def __init__(
        self, tensors: Tensors, started: _calls.Work, finish: Callable[[NDArray], int]
    ) -> None:
        super().__init__(list(tensors))
        self._started, self._finish = started, finish
        self._collecting = threading.RLock()
        self._source = -1

    def _collect(self) -> None:
        with self._collecting:
            if self._done.is_set():
                return
            try:
                self._source = self._finish(self._started.wait())
            except Error as error:
                self.settle(error)
            else:
                self.settle(None)

    def _await(self, seconds: float | None) -> bool:
        if seconds is None:
            self._collect()
            return True
        deadline = time.monotonic() + seconds
        while not self.is_completed() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return self.is_completed()

    def is_completed(self) -> bool:
        if not self._done.is_set() and self._started.done():
            self._collect()
        return self._done.is_set()

    def get_future(self) -> Any:
        if not self.is_completed():
            threading.Thread(target=self._collect, name="shardwise", daemon=True).start()
        return super().get_future()

    def _source_rank(self) -> int:
        self.wait()
        return self._source

    source_rank = _source_rank


def _deliver(message: NDArray, out: Output) -> int:
    (name,) = message.dtype.names or ()
    values = message[name]
    if (values.dtype, values.size) != (out.array.dtype, out.array.size):
        raise ArgumentError(
            f"recv: the message {name} is {values.dtype}[{values.size}], "
            f"but the tensor is {out.array.dtype}[{out.array.size}]"
        )
    out.array[...] = values
    out.finish()
    return int(name.removeprefix(_SENDER))


class Messenger:
    """It has a group to itself, since another thread may be in a collective at any time."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self._lock = threading.Lock()

    def send(self, tensors: Tensors, to: int, tag: int) -> Work:
        rank = self.group.rank
        try:
            x = np.ascontiguousarray(read(tensors))
        except Refusal as refusal:
            raise ArgumentError(f"send: {refusal}") from None
        with self._lock:
            started = self.group.start.send(x.view(_signed(x.dtype, rank)), to, tag=tag)
        return _Message(tensors, started, lambda _: rank)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        try:
            out = Output(tensors)
        except Refusal as refusal:
            raise ArgumentError(f"recv: {refusal}") from None
        if source is None:
            with self._lock:
                started = self.group.start.recv(tag=tag)
            return _Message(tensors, started, lambda message: _deliver(message, out))

        def finish(_: NDArray) -> int:
            out.finish()
            return source

        signed = out.array.view(_signed(out.array.dtype, source))
        with self._lock:
            started = self.group.start.recv(source, tag=tag, out=signed)
        return _Message(tensors, started, finish)
