"""Routes, halos and reshard plans, applied with autograd."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shardwise._errors import ArgumentError
from shardwise._halo import Halo
from shardwise._mesh import Mesh
from shardwise._route import Route
from shardwise._sharded import PartSizes, ReshardPlan, ShardedArray, Spec, from_local
from shardwise.torch._functions_graph import Grad, Step, begin, grad_problem, tensor_problem

__all__ = ["halo", "reshard", "route"]


def _require_plan(name: str, plan: object, kind: type) -> None:
    if not isinstance(plan, kind):
        raise ArgumentError(f"{name}: plan must be a shardwise.{kind.__name__}, not {plan!r}")


def route(x: Tensor, plan: Route, *, packed: bool = False, reverse: bool = False) -> Tensor:
    """`plan(x)`, or with `reverse`, `plan.reverse(x)`. Each is the other's backward."""
    _require_plan("route", plan, Route)
    there = Step(lambda x: plan(x, packed=packed))
    back = Step(lambda y: plan.reverse(y, packed=packed))
    forward, adjoint = (back, there) if reverse else (there, back)
    return begin("route", plan._group, x).record(x, forward.run, forward, adjoint)


def _part_problem(x: Tensor, shape: tuple[int, ...]) -> str | None:
    if problem := tensor_problem(x):
        return problem
    if tuple(x.shape) != shape:
        return f"x has shape {tuple(x.shape)}, but this rank's part has {shape}"
    if not (x.is_cpu or x.is_cuda) or x.layout != torch.strided:
        return f"x must be a dense tensor on the CPU or a GPU, but is {x.layout} on {x.device}"
    return None


def halo(x: Tensor, plan: Halo) -> Tensor:
    """This rank's part `x` with its ghosts, which are zero beyond an edge that isn't periodic."""
    _require_plan("halo", plan, Halo)
    interior = tuple(plan.interior(torch.empty(plan.shape, device="meta")).shape)
    call = begin("halo", plan._group, x, _part_problem(x, interior))

    def pad(part: Tensor) -> Tensor:
        padded = part.new_zeros(plan.shape)
        plan.interior(padded).copy_(part)
        plan.exchange(padded)
        return padded

    def fold(gradient: Tensor) -> Tensor:
        padded = gradient.clone(memory_format=torch.contiguous_format)
        plan.accumulate(padded)
        return plan.interior(padded)

    return call.record(x, pad, Step(pad), Step(fold))


@dataclass(frozen=True, slots=True)
class _Layout:
    """A sharded array without its values. `copies` are the mesh axes that it is replicated on."""

    mesh: Mesh
    spec: Spec
    sizes: PartSizes
    partial: tuple[str, ...]
    copies: tuple[str, ...]

    @staticmethod
    def of(array: ShardedArray) -> "_Layout":
        used = set(array.partial)
        for entry in array.spec:
            used.update([entry] if isinstance(entry, str) else entry or ())
        copies = tuple(name for name in array.mesh.shape if name not in used)
        return _Layout(array.mesh, array.spec, array.sizes, array.partial, copies)

    def move(self, part: Tensor, summed: tuple[str, ...], to: "_Layout") -> Tensor:
        array = from_local(part, self.mesh, self.spec, partial=summed)
        return array.reshard(to.spec, sizes=to.sizes, mesh=to.mesh).local

    def first_copy(self, part: Tensor) -> Tensor:
        """Turns copies into terms with the same total."""
        coords = self.mesh.coords
        return torch.zeros_like(part) if any(coords[name] for name in self.copies) else part


def _reshard_steps(source: _Layout, target: _Layout, grad: Grad | None) -> tuple[Step, Step]:
    if grad != "partial":
        return (
            Step(lambda x: source.move(x, source.partial, target)),
            Step(lambda g: target.move(g, (), source)),
        )
    summed = source.partial + source.copies
    return (
        Step(lambda x: source.move(source.first_copy(x), summed, target)),
        Step(lambda g: source.first_copy(target.move(g, target.copies, source))),
    )


def reshard(x: Tensor, plan: ReshardPlan, *, grad: Grad | None = None) -> Tensor:
    """This rank's part after `plan`, given its part `x` of an array in the plan's first layout.

    If either layout has replicas, `grad` is required, and holds for both: the replicas' gradients
    add up to the whole ("partial"), or each is the whole ("replicated").
    """
    _require_plan("reshard", plan, ReshardPlan)
    source = plan._source
    problem = _part_problem(x, source.local.shape) or (None if grad is None else grad_problem(grad))
    call = begin("reshard", plan._mesh.group(), x, problem, grad)
    result = plan(source.with_local(x.detach()))
    before, after = _Layout.of(source), _Layout.of(result)
    if grad is None and (before.copies or after.copies):
        mesh_axis = (before.copies + after.copies)[0]
        raise ArgumentError(f"reshard: with replicas along {mesh_axis!r}, {grad_problem(grad)}")
    return call.attach(x, result.local, *_reshard_steps(before, after, grad))
