"""Routes, reshard plans and halos, applied to this rank's part."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardwise._errors import ArgumentError
from shardwise._halo import Halo
from shardwise._kinds import NDArray
from shardwise._route import Route
from shardwise._sharded import MeshAxes, ReshardPlan, ShardedArray, from_local
from shardwise.jax._arguments import Grad, Peers, Shape, missing_grad, read_operand, require_type
from shardwise.jax._primitive import Call, Step


def route(x: Any, plan: Route, *, packed: bool = False, reverse: bool = False) -> Any:
    """`plan(x)`, or with `reverse`, `plan.reverse(x)`. Each is the other's backward."""
    require_type("route", plan, Route)
    peers = Peers("route", plan._group, plan.reverse if reverse else plan)
    here, there = len(plan.send_rows) if packed else plan.rows, plan.rows_received
    with peers.checking():
        x = read_operand(x)
        _require_shape(x, (there if reverse else here, *x.shape[1:]))
    sending = Call(
        peers,
        (here, *x.shape[1:]),
        (there, *x.shape[1:]),
        lambda rows, out: plan(rows, packed=packed, out=out),
        lambda rows, out: plan.reverse(rows, packed=packed, out=out),
    )
    return (sending.adjoint() if reverse else sending)(x)


def _require_shape(x: Any, shape: Shape) -> None:
    if x.shape != shape:
        raise ArgumentError(f"x has shape {x.shape}, but the plan needs {shape}")


def _one_by_one(step: Step, ndim: int) -> Step:
    """These plans fix the whole shape, so a batch takes one exchange for each of its members."""

    def each(values: NDArray, out: NDArray) -> None:
        for index in np.ndindex(values.shape[ndim:]):
            step(values[(..., *index)], out[(..., *index)])

    return each


def _copies(array: ShardedArray) -> tuple[str, ...]:
    """The mesh axes along which the array is replicated."""
    used = set(array.partial).union(*array._core.spec)
    return tuple(name for name in array.mesh.shape if name not in used)


def _move(
    part: NDArray, like: ShardedArray, summed: MeshAxes, to: ShardedArray, out: NDArray
) -> None:
    array = from_local(part, like.mesh, like.spec, partial=summed)
    array.reshard(to.spec, sizes=to.sizes, mesh=to.mesh, out=out)


def _derivative(source: ShardedArray, target: ShardedArray, grad: Grad) -> tuple[Step, Step]:
    """A reshard's linear map and its adjoint. Partial gradients go to the first of the replicas."""
    before, after = (_copies(source), _copies(target)) if grad == "partial" else ((), ())
    is_spare = any(source.mesh.coords[name] for name in before)

    def forward(part: NDArray, out: NDArray) -> None:
        _move(
            np.zeros_like(part) if is_spare else part, source, source.partial + before, target, out
        )

    def backward(part: NDArray, out: NDArray) -> None:
        _move(part, target, after, source, out)
        if is_spare:
            out[...] = 0

    return _one_by_one(forward, source.ndim), _one_by_one(backward, source.ndim)


def reshard(x: Any, plan: ReshardPlan, *, grad: Grad = None) -> Any:
    """This rank's part after `plan`, given its part `x` of an array in the plan's first layout.

    If either layout has replicas, a gradient needs `grad`, which holds for both: the replicas'
    gradients add up to the whole ("partial"), or each is the whole ("replicated").
    """
    require_type("reshard", plan, ReshardPlan)
    source, group = plan._source, plan._mesh.group()
    peers = Peers("reshard", group, group.all_reduce)
    with peers.checking():
        x, no_gradient = read_operand(x), missing_grad(grad)
        _require_shape(x, tuple(source.local.shape))
    target = ShardedArray(plan._core.wrap(np.broadcast_to(0, plan.local_shape)), plan._mesh)
    linear = Call(peers, x.shape, plan.local_shape, *_derivative(source, target, grad))
    return replace(
        linear,
        forward=_one_by_one(lambda part, out: plan(source.with_local(part), out=out), x.ndim),
        no_gradient=no_gradient if _copies(source) or _copies(target) else None,
        tangent=(lambda _, dx: linear(dx)) if grad == "partial" and _copies(source) else None,
    )(x)


def halo(x: Any, plan: Halo) -> Any:
    """Pads this rank's part with its ghosts. Those beyond an edge that isn't periodic are zero."""
    require_type("halo", plan, Halo)
    peers = Peers("halo", plan._group, plan.exchange)
    with peers.checking():
        x = read_operand(x)
        _require_shape(x, plan.interior(np.broadcast_to(0, plan.shape)).shape)

    def forward(part: NDArray, out: NDArray) -> None:
        out[...] = 0
        plan.interior(out)[...] = part
        plan.exchange(out)

    def backward(padded: NDArray, out: NDArray) -> None:
        padded = padded.copy()
        plan.accumulate(padded)
        out[...] = plan.interior(padded)

    steps = _one_by_one(forward, x.ndim), _one_by_one(backward, x.ndim)
    return Call(peers, x.shape, plan.shape, *steps)(x)
