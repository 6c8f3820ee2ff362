"""Splits a JAX array over the devices of one process."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardwise._errors import ArgumentError
from shardwise._kinds import NDArray
from shardwise.jax._arguments import Shape, read_array, read_axis


def _read_devices(devices: Any) -> NDArray:
    local = jax.local_devices() if devices is None else devices
    grid = np.array(local, object, ndmin=1)
    if grid.size == 0 or not all(isinstance(each, jax.Device) for each in grid.flat):
        raise ArgumentError(f"devices must be one or more JAX devices, not {devices!r}")
    if len(set(grid.flat)) != grid.size:
        raise ArgumentError(f"devices {devices} name a device twice")
    for device in grid.flat:
        if device not in jax.local_devices(backend=grid.flat[0].client):
            raise ArgumentError(f"{device} is not a local device of the first one's platform")
    return grid


def _read_axes(axis: Any, shape: Shape) -> list[int]:
    listed = [] if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [read_axis(each, shape) for each in listed]
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"axis {axis} names an axis of shape {shape} twice")
    return axes


def _factorings(count: int, factors: int) -> Iterator[Shape]:
    if factors == 1:
        yield (count,)
        return
    for first in range(count, 0, -1):
        if count % first == 0:
            yield from ((first, *rest) for rest in _factorings(count // first, factors - 1))


def _arrange(grid: NDArray, extents: list[int]) -> NDArray:
    """The squarest grid of the devices that divides the extents, unless they come as a grid."""
    if grid.ndim not in (1, len(extents)):
        raise ArgumentError(f"devices of shape {grid.shape} don't fit {len(extents)} split axes")
    shapes = [grid.shape] if grid.ndim > 1 else _factorings(grid.size, len(extents))
    fitting = [shape for shape in shapes if not np.remainder(extents, shape).any()]
    if not fitting:
        # JAX would raise in some places, and in others silently replicate.
        raise ArgumentError(
            f"JAX splits only evenly, and {' x '.join(map(str, grid.shape))} devices don't divide "
            f"the extents {extents}; shardwise.shard splits any extent"
        )
    return grid.reshape(min(fitting, key=sum))


def shard_array(x: Any, axis: int | Sequence[int] | None = 0, devices: Any = None) -> Any:
    """Splits `x` evenly along `axis` over exactly `devices`, by default all local ones.

    `axis=None` replicates. Several axes get one mesh dimension each: those of `devices` if it is
    nested, or else the squarest that divide them.
    """
    x, grid = read_array(x), _read_devices(devices)
    axes = _read_axes(axis, x.shape)
    grid = _arrange(grid, [x.shape[each] for each in axes]) if axes else grid.ravel()
    names = {each: f"axis{each}" for each in axes}
    mesh = Mesh(grid, tuple(names.values()) or ("replicas",))
    spec = PartitionSpec(*map(names.get, range(max(axes, default=-1) + 1)))
    if not isinstance(x, jax.core.Tracer) and not _is_compiling():
        return jax.device_put(x, NamedSharding(mesh, spec))
    if not _is_compiling():
        # A constraint can't move an array to other devices, and device_put's spec ignores vmap.
        x = jax.device_put(x, NamedSharding(mesh, PartitionSpec()))
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))


def _is_compiling() -> bool:
    """Only `jit` and its like trace an operation on a constant."""
    return isinstance(jax.device_put(0), jax.core.Tracer)
