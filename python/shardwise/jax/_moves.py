"""The collectives that move elements without combining them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwise._calls import Sizes
from shardwise._errors import ArgumentError
from shardwise._group import Group
from shardwise._kinds import NDArray
from shardwise.jax._arguments import (
    Grad,
    missing_grad,
    peers_in,
    read_axis,
    read_operand,
    read_parts,
    read_root,
    read_split,
    with_extent,
)
from shardwise.jax._primitive import Call


@contextlib.contextmanager
def _suggesting(option: str) -> Iterator[None]:
    """The library speaks of `out`, which here is the shape that JAX was promised."""
    try:
        yield
    except ArgumentError as error:
        if " out " not in str(error):
            raise
        raise ArgumentError(f"{error}; shapes are static, so uneven parts need {option}") from None


def all_gather(
    x: Any, group: Group, *, axis: int = 0, sizes: Sizes = None, grad: Grad = None
) -> Any:
    """Joins the ranks' parts along `axis`. If their extents differ, `sizes` lists them all."""
    peers = peers_in(group, "all_gather")
    with peers.checking():
        x, no_gradient = read_operand(x), missing_grad(grad)
        axis = read_axis(axis, x.shape)
        parts = read_parts(sizes, x.shape[axis], group)

    def forward(part: NDArray, out: NDArray) -> None:
        with _suggesting("sizes"):
            group.all_gather(part, axis=axis, out=out)

    def backward(whole: NDArray, out: NDArray) -> None:
        if grad == "partial":
            group.reduce_scatter(whole, axis=axis, sizes=parts, out=out)
        else:
            out[...] = np.split(whole, np.cumsum(parts), axis)[group.rank]

    joined = with_extent(x.shape, axis, sum(parts))
    return Call(peers, x.shape, joined, forward, backward, no_gradient)(x)


def all_to_all(
    x: Any,
    group: Group,
    *,
    split_axis: int = 0,
    concat_axis: int = 0,
    sizes: Sizes = None,
    recv_sizes: Sizes = None,
) -> Any:
    """Sends part r of `x` to rank r, which joins what it gets. `sizes` are the sender's own.

    If the parts that arrive differ in their extents on `concat_axis`, `recv_sizes` lists them.
    """
    peers = peers_in(group, "all_to_all")
    with peers.checking():
        x = read_operand(x)
        split = read_axis(split_axis, x.shape, "split_axis")
        concat = read_axis(concat_axis, x.shape, "concat_axis")
        sent = read_split(sizes, x.shape[split], group)
        kept = with_extent(x.shape, split, sent[group.rank])
        received = read_parts(recv_sizes, kept[concat], group, "recv_sizes")

    def forward(values: NDArray, out: NDArray) -> None:
        with _suggesting("recv_sizes"):
            group.all_to_all(values, split_axis=split, concat_axis=concat, sizes=sent, out=out)

    def backward(values: NDArray, out: NDArray) -> None:
        # Wrong extents with the right total pass forward, but would send gradients astray.
        if split == concat and (actual := group.all_to_all(sent)) != received:
            peers.refuse_now(f"recv_sizes must be {actual}, not {received}")
        group.all_to_all(values, split_axis=concat, concat_axis=split, sizes=received, out=out)

    return Call(peers, x.shape, with_extent(kept, concat, sum(received)), forward, backward)(x)


def broadcast(x: Any, group: Group, *, root: int = 0, grad: Grad = None) -> Any:
    """Gives every rank the root's array. Elsewhere `x` gives only the shape and dtype."""
    peers = peers_in(group, "broadcast")
    with peers.checking():
        x, root, no_gradient = read_operand(x), read_root(root, group), missing_grad(grad)
    is_root = group.rank == root

    def forward(values: NDArray, out: NDArray) -> None:
        group.broadcast(values if is_root else None, root=root, out=out)

    def backward(values: NDArray, out: NDArray) -> None:
        out[...] = values if is_root else 0
        if grad == "partial":
            group.reduce(values, root=root, out=out if is_root else None)

    return Call(peers, x.shape, x.shape, forward, backward, no_gradient)(x)


def scatter(x: Any, group: Group, *, axis: int = 0, root: int = 0, sizes: Sizes = None) -> Any:
    """Gives rank r part r of the root's array. Elsewhere `x` gives only its shape and dtype."""
    peers = peers_in(group, "scatter")
    with peers.checking():
        x, root = read_operand(x), read_root(root, group)
        axis = read_axis(axis, x.shape)
        parts = read_split(sizes, x.shape[axis], group)
    is_root = group.rank == root

    def forward(whole: NDArray, out: NDArray) -> None:
        group.scatter(whole if is_root else None, axis=axis, root=root, sizes=parts, out=out)

    def backward(part: NDArray, out: NDArray) -> None:
        if not is_root:
            out[...] = 0
        group.gather(part, axis=axis, root=root, out=out if is_root else None)

    own = with_extent(x.shape, axis, parts[group.rank])
    return Call(peers, x.shape, own, forward, backward)(x)
