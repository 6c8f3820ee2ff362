"""A 3-D FFT on pencils, checked against `numpy.fft`.

    shardwise run -n 4 python examples/fft.py --shape 30 25 17

On a 2-D mesh each rank holds a pencil: all of one axis, and a part of the other two. It transforms
that axis, and a reshard turns the pencils to the next. The extents needn't divide evenly.
"""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import shardwise as sw

# The spec in which each axis is whole. Neighbours differ by one mesh axis, so a rank exchanges data
# only with its row or its column of the mesh.
PENCILS = [(None, "p", "q"), ("p", None, "q"), ("p", "q", None)]


def pencil_mesh(group: sw.Group) -> sw.Mesh:
    """As near to a square as the number of ranks allows."""
    p = max(n for n in range(1, math.isqrt(group.size) + 1) if group.size % n == 0)
    return sw.Mesh(group, {"p": p, "q": group.size // p})


def transform(a: sw.ShardedArray, fft: Callable[..., Any], axes: list[int]) -> sw.ShardedArray:
    """Applies a 1-D transform along each axis in turn, and leaves the pencils along the last."""
    for axis in axes:
        if a.spec != PENCILS[axis]:
            a = a.reshard(PENCILS[axis])
        a = a.with_local(fft(a.local, axis=axis))
    return a


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs and checks a distributed 3-D FFT.")
    parser.add_argument("--shape", type=int, nargs=3, default=[30, 25, 17], metavar="N")
    shape = parser.parse_args().shape
    if min(shape) < 1:
        parser.error("each extent must be at least 1")

    group = sw.world()
    mesh = pencil_mesh(group)
    random = np.random.default_rng(0)
    whole = random.normal(size=shape) + 1j * random.normal(size=shape)

    spectrum = transform(sw.shard(whole, mesh, PENCILS[2]), np.fft.fft, [2, 1, 0])
    restored = transform(spectrum, np.fft.ifft, [0, 1, 2])

    expected = np.fft.fftn(whole)
    forward = np.abs(spectrum.full() - expected).max() / np.abs(expected).max()
    back = np.abs(restored.full() - whole).max() / np.abs(whole).max()
    if group.rank == 0:
        print(f"mesh: {mesh.shape}")
        print(f"relative difference from numpy.fft.fftn: {forward:.1e}")
        print(f"relative difference after the inverse: {back:.1e}")
    sys.exit(0 if forward < 1e-12 and back < 1e-12 else 1)


if __name__ == "__main__":
    main()
