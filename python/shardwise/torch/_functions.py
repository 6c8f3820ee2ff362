"""Collectives with autograd.

Where every rank gets the same result, `grad` says what a rank's gradient of it is: "partial", a
term of the whole gradient, as when the ranks' losses add up; or "replicated", the whole gradient,
as when all ranks compute the same loss. A wrong guess would scale gradients, so it has no default.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from shardwise._calls import Method, Op, Precision, Sizes
from shardwise._group import Group, split_sizes
from shardwise.torch._functions_graph import Call, Grad, Step, begin, grad_problem, tie
from shardwise.torch._functions_plans import halo, reshard, route

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "halo",
    "reduce_scatter",
    "replicate",
    "reshard",
    "route",
    "scatter",
    "sum",
    "tie",
]

_NONLINEAR = {"min": torch.amin, "max": torch.amax, "prod": torch.prod}
_IDENTITY = Step(lambda x: x.view_as(x), is_local=True)


def _whole(group: Group, grad: Grad, then: Callable[[Tensor], Tensor]) -> Step:
    """`then`, applied to the whole gradient of a result that every rank has."""
    if grad == "replicated":
        return Step(then, is_local=True)
    return Step(lambda gradient: then(group.all_reduce(gradient)))


def _share(gradient: Tensor, op: Op, group: Group) -> Tensor:
    return gradient / group.size if op == "mean" else gradient


def _attach_nonlinear(call: Call, y: Tensor, op: Op, stacked: Tensor) -> Tensor:
    """Keeps the library's bits, and takes the derivative from the ranks' stacked operands."""
    return Call(None, call.is_tracked).attach(_NONLINEAR[op](stacked, 0), y, _IDENTITY, _IDENTITY)


def _zeros_like(x: Tensor) -> Callable[[], Tensor]:
    """Makes the gradient of an input that was ignored, without keeping that input alive."""
    shape, dtype, device = x.shape, x.dtype, x.device
    return lambda: torch.zeros(shape, dtype=dtype, device=device)


def _or_empty(x: Tensor | None, group: Group, root: int) -> Tensor | None:
    is_root = isinstance(group, Group) and group.rank == root
    return torch.empty(0, device="cpu") if x is None and not is_root else x


def all_reduce(
    x: Tensor, group: Group, op: Op = "sum", *, grad: Grad, precision: Precision = "wide"
) -> Tensor:
    """Combines the ranks' tensors element by element, and gives every rank the result.

    Ranks that tie for a "min" or "max" share the gradient evenly.
    """
    call = begin("all_reduce", group, x, grad_problem(grad), grad)
    forward = Step(lambda x: group.all_reduce(x, op, precision=precision))
    y = forward.run(x.detach())
    if call.is_tracked and op in _NONLINEAR:
        return _attach_nonlinear(call, y, op, all_gather(x[None], group, grad=grad))
    if grad == "partial":
        return call.attach(x, y, forward, forward)
    return call.attach(x, y, forward, Step(lambda g: _share(g, op, group), is_local=True))


def replicate(x: Tensor, group: Group) -> Tensor:
    """A view of `x`, which is the same on every rank. Backward sums the ranks' gradients.

    It marks where a replicated tensor, such as a weight, enters work that differs by rank.
    """
    call = begin("replicate", group, x)
    return call.record(x, _IDENTITY.run, _IDENTITY, Step(group.all_reduce))


def all_gather(x: Tensor, group: Group, *, grad: Grad, axis: int = 0) -> Tensor:
    """Joins the ranks' parts along `axis`, on which their extents may differ or be zero."""
    call = begin("all_gather", group, x, grad_problem(grad), grad)
    forward = Step(lambda x: group.all_gather(x, axis=axis))
    y = forward.run(x.detach())
    if not call.is_tracked:
        return y
    sizes = group.all_gather([x.shape[axis]])
    if grad == "partial":
        adjoint = Step(lambda g: group.reduce_scatter(g, axis=axis, sizes=sizes))
    else:
        adjoint = Step(lambda g: g.split(sizes, axis)[group.rank], is_local=True)
    return call.attach(x, y, forward, adjoint)


def reduce_scatter(
    x: Tensor,
    group: Group,
    op: Op = "sum",
    *,
    axis: int = 0,
    sizes: Sizes = None,
    precision: Precision = "wide",
) -> Tensor:
    """Reduces, splits the result along `axis`, and gives rank r part r."""
    call = begin("reduce_scatter", group, x)
    y = group.reduce_scatter(x.detach(), op, axis=axis, sizes=sizes, precision=precision)
    if call.is_tracked and op in _NONLINEAR:
        stacked = all_to_all(x[None], group, split_axis=axis % x.ndim + 1, sizes=sizes)
        return _attach_nonlinear(call, y, op, stacked)
    kept = copy.deepcopy(sizes)
    forward = Step(
        lambda x: group.reduce_scatter(x, op, axis=axis, sizes=kept, precision=precision)
    )
    adjoint = Step(lambda g: group.all_gather(_share(g, op, group), axis=axis))
    return call.attach(x, y, forward, adjoint)


def _exchange(group: Group, split: int, concat: int, sizes: Sizes) -> Step:
    return Step(lambda x: group.all_to_all(x, split_axis=split, concat_axis=concat, sizes=sizes))


def all_to_all(
    x: Tensor, group: Group, *, split_axis: int = 0, concat_axis: int = 0, sizes: Sizes = None
) -> Tensor:
    """Sends part r of `x` to rank r, which joins what it gets. `sizes` are the sender's own."""
    call = begin("all_to_all", group, x)
    y = _exchange(group, split_axis, concat_axis, sizes).run(x.detach())
    if not call.is_tracked:
        return y
    given = [] if sizes is None else [int(each) for each in sizes]
    sent = given or split_sizes(x.shape[split_axis], group.size)
    is_one_axis = split_axis % x.ndim == concat_axis % x.ndim
    received = group.all_to_all(sent if is_one_axis else [x.shape[concat_axis]] * group.size)
    forward = _exchange(group, split_axis, concat_axis, sent)
    return call.attach(x, y, forward, _exchange(group, concat_axis, split_axis, received))


def broadcast(x: Tensor | None, group: Group, *, grad: Grad, root: int = 0) -> Tensor:
    """Gives every rank the root's tensor. Elsewhere `x` may be None, or gets a gradient of zero."""
    given: Tensor = _or_empty(x, group, root)
    call = begin("broadcast", group, given, grad_problem(grad), grad)
    forward, zeros = Step(lambda x: group.broadcast(x, root=root)), _zeros_like(given)

    def adjoint(gradient: Tensor) -> Tensor:
        whole = group.reduce(gradient, root=root) if grad == "partial" else gradient
        return whole if group.rank == root else zeros()

    y = forward.run(given.detach())
    return call.attach(given, y, forward, Step(adjoint, is_local=grad == "replicated"))


def scatter(
    x: Tensor | None, group: Group, *, axis: int = 0, root: int = 0, sizes: Sizes = None
) -> Tensor:
    """Gives rank r part r of the root's tensor. Elsewhere `x` is as for `broadcast`."""
    given: Tensor = _or_empty(x, group, root)
    call = begin("scatter", group, given)
    y = group.scatter(given.detach(), axis=axis, root=root, sizes=sizes)
    kept, zeros = copy.deepcopy(sizes), _zeros_like(given)

    def adjoint(gradient: Tensor) -> Tensor:
        whole = group.gather(gradient, axis=axis, root=root)
        return zeros() if whole is None else whole

    forward = Step(lambda x: group.scatter(x, axis=axis, root=root, sizes=kept))
    return call.attach(given, y, forward, Step(adjoint))


def sum(
    x: Tensor, group: Group, *, grad: Grad, axis: int | None = 0, method: Method = "exact"
) -> Tensor:
    """Sums the ranks' parts, joined on `axis`, with the same bits on any number of ranks.

    With `axis=None` it sums all elements.
    """
    call = begin("sum", group, x, grad_problem(grad), grad)
    forward, shape = Step(lambda x: group.sum(x, axis=axis, method=method)), x.shape
    adjoint = _whole(
        group, grad, lambda g: (g if axis is None else g.unsqueeze(axis)).expand(shape)
    )
    return call.attach(x, forward.run(x.detach()), forward, adjoint)
