"""Keeps a thread's calls in program order, whether they are compiled or not.

JAX's own ordered callbacks are refused inside `checkpoint` and `custom_vjp`, so these calls have
an effect of their own. JAX has no public way to declare one: all use of `jax._src` is in this file.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
from jax._src import callback, dispatch, effects
from jax.interpreters import mlir

from shardwise._errors import ArgumentError

_Communication = type("Communication", (effects.Effect,), {})
EFFECT = _Communication()

for _kinds in (
    effects.ordered_effects,
    effects.shardable_ordered_effects,
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
    # Other ranks need this one's call, even if nothing here uses its result.
    effects.partial_eval_kept_effects,
):
    _kinds.add_type(_Communication)


def synchronize() -> None:
    """Waits for the compiled calls that this thread has dispatched, and raises their error.

    JAX hands the error of a computation that ran in the background on to all later ones. This
    ends that, so call it after catching an error, and before using a group directly.
    """
    tokens = dispatch.runtime_tokens
    token = tokens.current_tokens.get(EFFECT)
    if token is None:
        return
    try:
        token.block_until_ready()
    except jax.errors.JaxRuntimeError:
        del tokens.current_tokens[EFFECT]
        # JAX would report the same failure again from these, at exit.
        for device, last in list(tokens.output_runtime_tokens.items()):
            del tokens.output_runtime_tokens[device]
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                last.block_until_ready()
        raise


def emit_in_order(context: Any, function: Callable[[Any], Any], operand: Any) -> Any:
    """Lowers to a callback that runs once, on the host, after all earlier ones."""
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        raise ArgumentError("shard_map and pmap would make this call once for each device")
    results, token, emitted = mlir.emit_python_callback(
        context,
        lambda x: (function(x),),
        context.tokens_in.get(EFFECT),
        [operand],
        context.avals_in,
        context.avals_out,
        has_side_effect=True,
        sharding=callback._callback_op_sharding(axes, None, context.avals_out),
    )

    def without_narrowing(*operands: Any) -> Any:
        # A `with jax.enable_x64()` around the call doesn't reach the thread that runs this.
        with jax.enable_x64():
            return emitted(*operands)

    callbacks = context.module_context.host_callbacks
    callbacks[callbacks.index(emitted)] = without_narrowing
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({EFFECT: token})))
    return results
