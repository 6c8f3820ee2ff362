"""A top-2 mixture-of-experts layer: one route dispatches tokens, and its reverse combines them.

    shardwise run -n 3 python examples/mixture_of_experts.py

Each rank holds some of the tokens and some of the experts. Nothing is padded to a capacity, so no
token is dropped, however unevenly the gate chooses.
"""

import argparse
import sys

import numpy as np
import numpy.typing as npt

import shardwise as sw

Floats = npt.NDArray[np.float64]
Indices = npt.NDArray[np.intp]
WIDTH, HIDDEN = 32, 64


class Expert:
    def __init__(self, number: int) -> None:
        random = np.random.default_rng([1, number])
        self.into = random.normal(0, WIDTH**-0.5, (WIDTH, HIDDEN))
        self.back = random.normal(0, HIDDEN**-0.5, (HIDDEN, WIDTH))

    def __call__(self, x: Floats) -> Floats:
        y: Floats = np.maximum(x @ self.into, 0) @ self.back
        return y


def top_two(scores: Floats) -> tuple[Indices, Floats]:
    """Each token's two best experts, and their weights, which add up to 1."""
    chosen = np.argsort(-scores, axis=1)[:, :2]
    best = np.take_along_axis(scores, chosen, axis=1)
    odds = np.exp(best - best[:, :1])
    return chosen, odds / odds.sum(axis=1, keepdims=True)


def layer(group: sw.Group, x: Floats, gate: Floats) -> tuple[Floats, int]:
    """The output for this rank's tokens, and how many tokens its experts were sent."""
    owners = np.arange(gate.shape[1]) % group.size
    experts = {int(e): Expert(int(e)) for e in np.flatnonzero(owners == group.rank)}
    chosen, weights = top_two(x @ gate)

    # Dispatch: a token goes once to each rank that has one or both of its experts.
    ranks = owners[chosen]
    ranks[ranks[:, 0] == ranks[:, 1], 1] = -1
    route = group.route(ranks, drop=-1)
    tokens, chosen, weights = route(x, chosen, weights)

    outputs = np.zeros_like(tokens)
    for number, expert in experts.items():
        rows, choice = np.nonzero(chosen == number)
        outputs[rows] += weights[rows, choice, None] * expert(tokens[rows])

    # Combine: the reverse adds up the copies of each token, on the rank that it came from.
    return route.reverse(outputs), route.rows_received


def dense_layer(x: Floats, gate: Floats) -> Floats:
    """The same without communication: every expert sees every token."""
    chosen, weights = top_two(x @ gate)
    outputs = np.stack([Expert(number)(x) for number in range(gate.shape[1])], axis=1)
    picked = np.take_along_axis(outputs, chosen[:, :, None], axis=1)
    y: Floats = (weights[:, :, None] * picked).sum(axis=1)
    return y


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs and checks a mixture-of-experts layer.")
    parser.add_argument("--tokens", type=int, default=1000, help="on all ranks together")
    parser.add_argument("--experts", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.tokens < 1 or arguments.experts < 2:
        parser.error("it takes at least 1 token and 2 experts")

    group = sw.world()
    random = np.random.default_rng(0)
    gate = random.normal(0, WIDTH**-0.5, (WIDTH, arguments.experts))
    x = np.array_split(random.normal(size=(arguments.tokens, WIDTH)), group.size)[group.rank]

    y, received = layer(group, x, gate)
    error = group.all_reduce(np.abs(y - dense_layer(x, gate)).max(initial=0), "max")
    loads = group.gather([received])
    if group.rank == 0:
        print(f"tokens sent to each rank: {loads}")
        print(f"largest difference from the dense layer: {error:.1e}")
    sys.exit(0 if error < 1e-12 else 1)


if __name__ == "__main__":
    main()
