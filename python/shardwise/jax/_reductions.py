"""The collectives that combine elements, forward or backward."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise._calls import Method, Op, Precision, Sizes
from shardwise._group import Group
from shardwise._kinds import NDArray
from shardwise.jax._arguments import (
    Grad,
    missing_grad,
    peers_in,
    read_axis,
    read_operand,
    read_split,
    with_extent,
)
from shardwise.jax._moves import all_gather
from shardwise.jax._primitive import Call, Step

_NONLINEAR = ("prod", "min", "max")


def _slope(x: Any, group: Group, op: Op) -> Any:
    """The derivative of each combined element by this rank's. Ties share it, as in `jnp.max`."""
    stacked = all_gather(x[None], group, grad="partial")
    own = jnp.zeros_like(stacked).at[group.rank].set(1)
    return jax.jvp(lambda each: getattr(jnp, op)(each, axis=0), (stacked,), (own,))[1]


def _with_op(summing: Call, forward: Step, group: Group, op: Op) -> Call:
    """The call that runs `forward`, which combines by `op` what `summing` adds."""

    def backward_of_mean(values: NDArray, out: NDArray) -> None:
        summing.backward(values, out)
        out /= group.size

    def tangent(x: Any, dx: Any) -> Any:
        return summing(_slope(x, group, op) * dx)

    return replace(
        summing,
        forward=forward,
        backward=backward_of_mean if op == "mean" else summing.backward,
        tangent=tangent if op in _NONLINEAR else None,
    )


def _copy(values: NDArray, out: NDArray) -> None:
    out[...] = values


def all_reduce(
    x: Any, group: Group, op: Op = "sum", *, precision: Precision = "wide", grad: Grad = None
) -> Any:
    """Combines the ranks' arrays element by element, and gives every rank the result."""
    peers = peers_in(group, "all_reduce")
    with peers.checking():
        x, no_gradient = read_operand(x), missing_grad(grad)

    def by(op: Op) -> Step:
        return lambda values, out: group.all_reduce(values, op, precision=precision, out=out)

    backward = by("sum") if grad == "partial" else _copy
    summing = Call(peers, x.shape, x.shape, by("sum"), backward, no_gradient)
    return _with_op(summing, by(op), group, op)(x)


def reduce_scatter(
    x: Any,
    group: Group,
    op: Op = "sum",
    *,
    axis: int = 0,
    sizes: Sizes = None,
    precision: Precision = "wide",
) -> Any:
    """Reduces, splits the result along `axis`, and gives rank r part r."""
    peers = peers_in(group, "reduce_scatter")
    with peers.checking():
        x = read_operand(x)
        axis = read_axis(axis, x.shape)
        parts = read_split(sizes, x.shape[axis], group)

    def by(op: Op) -> Step:
        return lambda values, out: group.reduce_scatter(
            values, op, axis=axis, sizes=parts, precision=precision, out=out
        )

    def backward(part: NDArray, out: NDArray) -> None:
        group.all_gather(part, axis=axis, out=out)

    own = with_extent(x.shape, axis, parts[group.rank])
    return _with_op(Call(peers, x.shape, own, by("sum"), backward), by(op), group, op)(x)


def replicate(x: Any, group: Group) -> Any:
    """Gives `x`, which is the same on all ranks, and sums their gradients for it."""
    peers = peers_in(group, "replicate")
    with peers.checking():
        x = read_operand(x)
    return Call(peers, x.shape, x.shape, _copy, lambda dy, out: group.all_reduce(dy, out=out))(x)


def sum(
    x: Any, group: Group, *, axis: int | None = 0, method: Method = "exact", grad: Grad = None
) -> Any:
    """Sums the ranks' parts, joined on `axis`, with the same bits on any number of ranks.

    With `axis=None` it sums all elements.
    """
    peers = peers_in(group, "sum")
    with peers.checking():
        x, no_gradient = read_operand(x), missing_grad(grad)
        if axis is None:
            x, axis = x.reshape(x.size), 0
        summed = read_axis(axis, x.shape)

    def forward(part: NDArray, out: NDArray) -> None:
        group.sum(part, axis=summed, method=method, out=out)

    def backward(total: NDArray, out: NDArray) -> None:
        out[...] = np.expand_dims(group.all_reduce(total) if grad == "partial" else total, summed)

    rest = x.shape[:summed] + x.shape[summed + 1 :]
    return Call(peers, x.shape, rest, forward, backward, no_gradient)(x)
