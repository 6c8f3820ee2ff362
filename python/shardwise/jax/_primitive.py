"""The one JAX primitive behind every call, with its rules for `jit`, `grad` and `vmap`.

`vmap` puts its axes last. A call's own axes then keep their numbers, and a batch is one exchange.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from shardwise._kinds import NDArray
from shardwise.jax._arguments import Peers, Shape, read_array
from shardwise.jax._order import EFFECT, emit_in_order, synchronize

Step = Callable[[NDArray, NDArray], object]
"""Reads its first array and fills its second."""


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """A map from arrays of `shape` to those of `result_shape`, both without batch axes.

    It is linear, with `backward` as its adjoint, unless it has a `tangent`, which maps an operand
    and its tangent to the result's tangent. `no_gradient` says why it can't be differentiated.
    """

    peers: Peers
    shape: Shape
    result_shape: Shape
    forward: Step
    backward: Step
    no_gradient: str | None = None
    tangent: Callable[[Any, Any], Any] | None = None

    def __call__(self, x: Any) -> Any:
        return _primitive.bind(x, call=self)

    def __repr__(self) -> str:
        return self.peers.name

    def adjoint(self) -> "Call":
        return replace(
            self,
            shape=self.result_shape,
            result_shape=self.shape,
            forward=self.backward,
            backward=self.forward,
        )

    def confirmed(self) -> "Call":
        """The same call, after a check that every rank is differentiating it."""

        def forward(x: NDArray, out: NDArray) -> None:
            self.peers.confirm_differentiated()
            self.forward(x, out)

        return replace(self, forward=forward)

    def batched_result_shape(self, x: Any) -> Shape:
        return (*self.result_shape, *x.shape[len(self.shape) :])

    def run(self, x: NDArray) -> NDArray:
        # With an `out`, a result of another shape than JAX expects is an error on every rank.
        out = np.empty(self.batched_result_shape(x), x.dtype)
        self.forward(x, out)
        return out


def tie(x: Any, *others: Any) -> Any:
    """`x`, made to depend on the arrays in `others` with a gradient of zero. It is local.

    JAX skips the backward of a call on a constant, but the other ranks may need this one in it.
    """
    x = read_array(x)
    if jnp.issubdtype(x.dtype, jnp.inexact):
        for other in jax.tree.leaves(others):
            # Unlike a product with zero, a sum of no elements is safe from infinities and NaNs.
            x = x - jnp.ravel(other)[:0].sum().real.astype(x.dtype)
    return x


def _require_cpu(call: Call, platforms: Iterable[str]) -> None:
    if others := set(platforms) - {"cpu"}:
        call.peers.refuse(
            f"it runs only on CPUs, not on {min(others)}; outside jit, a group's own calls take "
            "arrays on a GPU"
        )


def _evaluate(x: Any, *, call: Call) -> Any:
    if isinstance(x, jax.Array):
        _require_cpu(call, (device.platform for device in x.devices()))
    synchronize()
    result = call.run(np.asarray(x))
    is_placed = getattr(x, "committed", False) and len(x.devices()) == 1
    return jax.device_put(result, next(iter(x.devices())) if is_placed else None, may_alias=True)


def _describe(x: Any, *, call: Call) -> Any:
    return jax.core.ShapedArray(call.batched_result_shape(x), x.dtype), {EFFECT}


def _lower(context: Any, x: Any, *, call: Call) -> Any:
    _require_cpu(call, context.platforms or context.module_context.platforms)
    return emit_in_order(context, call.run, x)


def _batch(operands: Any, axes: Any, *, call: Call) -> tuple[Any, int]:
    result = call(jnp.moveaxis(operands[0], axes[0], -1))
    return result, result.ndim - 1


def _differentiate(primals: Any, tangents: Any, *, call: Call) -> tuple[Any, Any]:
    (x,), (dx,) = primals, tangents
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        result = call(x)
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    if call.no_gradient:
        call.peers.refuse(call.no_gradient)
    # Zeros are sent too, since other ranks' may not be zeros.
    result, dx = call.confirmed()(x), ad.instantiate_zeros(dx)
    return result, call.tangent(x, dx) if call.tangent else call(dx)


def _transpose(cotangent: Any, x: Any, *, call: Call) -> list[Any]:
    if call.no_gradient or call.tangent:
        call.peers.refuse(call.no_gradient or "it can be differentiated, but not transposed")
    return [call.adjoint()(ad.instantiate_zeros(cotangent))]


_primitive = Primitive("shardwise")
_primitive.def_impl(_evaluate)
_primitive.def_effectful_abstract_eval(_describe)
mlir.register_lowering(_primitive, _lower, cacheable=False)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
