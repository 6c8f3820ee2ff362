"""The "shardwise" backend of `torch.distributed`. PyTorch chooses its methods' names."""

import atexit
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from shardwise._group import Group
from shardwise.torch import _backend_calls as calls
from shardwise.torch._backend_buffers import Refusal, Tensors
from shardwise.torch._backend_join import duplicate, join_through
from shardwise.torch._backend_messages import Messenger
from shardwise.torch._backend_work import Lane, Work, seconds_of

_NAME = "shardwise"


def _op(opts: Any) -> int:
    """`opts` may be options, a ReduceOp, one of its constants, or None."""
    return hash(dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts))


def _root(opts: Any) -> int:
    root: int = getattr(opts, "rootRank", opts or 0)
    return root


def _listed(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]


def _flattened(lists: Sequence[Any]) -> list[Any]:
    return [tensor for each in lists for tensor in _listed(each)]


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """Written in Python, so that no build is tied to a version of PyTorch."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._store = store
        self._name = self._description = ""
        self._group = join_through(store, rank, size, seconds_of(timeout))
        self._messenger = Messenger(duplicate(self._group))
        self._lane = Lane()
        self._finished = Work([])
        self._finished.settle(None)
        # A thread that is inside PyTorch when the interpreter ends would abort the process.
        atexit.register(self.abort)

    def _submit(
        self, name: str, opts: Any, results: list[Any], call: Callable[..., None], *args: Any
    ) -> Work:
        """Runs `call(group, *args)`. `name` is the collective that reports a wrong argument."""
        group, seconds = self._group, seconds_of(getattr(opts, "timeout", None))

        def job() -> None:
            if seconds:
                usual, group.timeout = group.timeout, seconds
            try:
                call(group, *args)
            except Refusal as refusal:
                getattr(group, name)(refusal, out=refusal)
            finally:
                if seconds:
                    group.timeout = usual

        if getattr(opts, "asyncOp", True):
            return self._lane.start(job, results)
        self._lane.run(job)
        return self._finished

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        return self._submit("all_reduce", opts, tensors, calls.all_reduce, tensors, _op(opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self.allreduce(tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        op = _op(None if isinstance(opts, int) else opts)
        return self._submit("reduce", opts, tensors, calls.reduce, tensors, op, _root(opts))

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        return self._submit("broadcast", opts, tensors, calls.broadcast, tensors, _root(opts))

    def allgather(self, outputs: Sequence[Any], inputs: Any, opts: Any = None) -> Work:
        return self.allgather_coalesced([[t] for t in _flattened(outputs)], _listed(inputs), opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        results = _flattened(outputs)
        return self._submit("all_gather", opts, results, calls.all_gather, outputs, inputs)

    def allgather_into_tensor_coalesced(
        self, outputs: list[Any], inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._submit("all_gather", opts, outputs, calls.all_gather_each, outputs, inputs)

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self.allgather_into_tensor_coalesced([output], [tensor], opts)

    def gather(self, outputs: Sequence[Any], inputs: Any, opts: Any = None) -> Work:
        parts, inputs = _flattened(outputs), _listed(inputs)
        return self._submit("gather", opts, parts, calls.gather, parts, inputs, _root(opts))

    def scatter(self, outputs: Any, inputs: Sequence[Any], opts: Any = None) -> Work:
        outputs, parts = _listed(outputs), _flattened(inputs)
        return self._submit("scatter", opts, outputs, calls.scatter, outputs, parts, _root(opts))

    def reduce_scatter(self, outputs: Any, inputs: Sequence[Any], opts: Any = None) -> Work:
        outputs = _listed(outputs)
        args = outputs, _flattened(inputs), _op(opts)
        return self._submit("reduce_scatter", opts, outputs, calls.reduce_scatter, *args)

    def reduce_scatter_tensor_coalesced(
        self, outputs: list[Any], inputs: Tensors, opts: Any = None
    ) -> Work:
        args = outputs, inputs, _op(opts)
        return self._submit("reduce_scatter", opts, outputs, calls.reduce_scatter_each, *args)

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [tensor], opts)

    def alltoall(self, outputs: list[Any], inputs: Tensors, opts: Any = None) -> Work:
        return self._submit("all_to_all", opts, outputs, calls.all_to_all, outputs, inputs)

    def all_to_all_single(
        self,
        output: Any,
        tensor: Any,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        args = output, tensor, list(output_split_sizes), list(input_split_sizes)
        return self._submit("all_to_all", opts, [output], calls.all_to_all_single, *args)

    # Releases of PyTorch differ in which of the two names they call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced

    def barrier(self, opts: Any = None) -> Work:
        return self._submit("barrier", opts, [], Group.barrier)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """A timeout always names all of the absent ranks."""
        opts = dist.BarrierOptions()
        if timeout is not None:
            opts.timeout = timeout
        self.barrier(opts).wait()

    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> Work:
        return self._messenger.send(tensors, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> Work:
        return self._messenger.recv(tensors, srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._messenger.recv(tensors, None, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.timeout = self._messenger.group.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        """Finishes the collectives that were started, and leaves."""
        self._lane.stop()
        self.abort()

    def abort(self) -> None:
        """Leaves at once. Unfinished calls fail."""
        self._group.close()
        self._messenger.group.close()
        self._lane.stop()
        atexit.unregister(self.abort)

    # The base class asks its C++ backends for the rest, and this group has none.

    def getBackendName(self) -> str:
        return _NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _set_group_name, group_name = setGroupName, property(getGroupName)
    _set_group_desc, group_desc = setGroupDesc, property(getGroupDesc)

    def get_group_store(self) -> Any:
        return self._store

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device("cpu")]


def register() -> None:
    dist.Backend.register_backend(_NAME, ProcessGroup, devices=["cpu"])
