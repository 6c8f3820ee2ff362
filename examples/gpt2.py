"""Tensor-parallel GPT-2 in NumPy, whose logits have the same bits on any number of ranks.

    pip install huggingface_hub safetensors "tokenizers>=1"
    shardwise run -n 3 python examples/gpt2.py "The capital of France is"

The model is cut into one tile for each attention head, whatever the number of ranks. A tile is a
head and an equal share of the MLP and of the vocabulary, and a rank loads only its own tiles. So
each matrix product has the same operands wherever it runs. The tiles' results are then added by
`sum(method="tree")`, whose order follows the tiles and not the ranks.
"""

import os

# BLAS cuts a product by its thread count, which changes the rounding. It reads these on import.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import hashlib
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

import shardwise as sw

Floats = npt.NDArray[np.float32]
FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def aligned(x: npt.NDArray[Any]) -> Floats:
    """A copy that starts on a cache line, since some BLAS kernels round by the address."""
    memory = np.empty(4 * x.size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + 4 * x.size].view(np.float32).reshape(x.shape)
    copy[...] = x
    return copy


def share(length: int, parts: int, part: int) -> slice:
    return slice(length * part // parts, length * (part + 1) // parts)


class Weights:
    """Reads slices of a checkpoint, and counts the bytes that it hands out."""

    def __init__(self, path: Path) -> None:
        self._file: Any = safe_open(path, framework="numpy")
        self.bytes_read = 0

    def read(self, name: str, *index: slice) -> Floats:
        part = aligned(self._file.get_slice(name)[index or slice(None)])
        self.bytes_read += part.nbytes
        return part


class Norm:
    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        self.scale, self.shift = weights.read(f"{name}.weight"), weights.read(f"{name}.bias")
        self.epsilon = epsilon

    def __call__(self, x: Floats) -> Floats:
        centred = x - x.mean(axis=-1, keepdims=True)
        deviation = np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self.epsilon)
        return aligned(centred / deviation * self.scale + self.shift)


class Head:
    """One attention head, with the keys and values of the tokens that it has seen."""

    def __init__(self, weights: Weights, name: str, mine: slice, width: int) -> None:
        q_k_v = [slice(i * width + mine.start, i * width + mine.stop) for i in range(3)]
        self.into = [weights.read(f"{name}.c_attn.weight", slice(None), part) for part in q_k_v]
        self.bias = [weights.read(f"{name}.c_attn.bias", part) for part in q_k_v]
        self.back = weights.read(f"{name}.c_proj.weight", mine)
        self.keys: Floats = np.empty((0, len(self.back)), np.float32)
        self.values: Floats = self.keys

    def __call__(self, x: Floats) -> Floats:
        q, k, v = (x @ into + bias for into, bias in zip(self.into, self.bias, strict=True))
        seen = len(self.keys)
        self.keys = aligned(np.concatenate([self.keys, k]))
        self.values = aligned(np.concatenate([self.values, v]))
        scores = aligned(q) @ self.keys.T / math.sqrt(q.shape[1])
        scores[~np.tri(len(q), len(self.keys), seen, dtype=bool)] = -np.inf
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return aligned(aligned(odds / odds.sum(axis=1, keepdims=True)) @ self.values) @ self.back


class Neurons:
    """One tile of a layer's MLP."""

    def __init__(self, weights: Weights, name: str, mine: slice) -> None:
        self.into = weights.read(f"{name}.c_fc.weight", slice(None), mine)
        self.bias = weights.read(f"{name}.c_fc.bias", mine)
        self.back = weights.read(f"{name}.c_proj.weight", mine)

    def __call__(self, x: Floats) -> Floats:
        h = x @ self.into + self.bias
        gelu = 0.5 * h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h)))
        return aligned(gelu) @ self.back


class Block:
    """Half a layer: a norm, this rank's tiles, and the sum over all ranks' tiles."""

    def __init__(self, norm: Norm, tiles: Sequence[Head | Neurons], bias: Floats) -> None:
        self.norm, self.tiles, self.bias = norm, tiles, bias

    def __call__(self, group: sw.Group, x: Floats) -> Floats:
        normed = self.norm(x)
        terms = np.empty((len(self.tiles), *x.shape), np.float32)
        for term, tile in zip(terms, self.tiles, strict=True):
            term[...] = tile(normed)
        # Adding this rank's terms first would make the order depend on the number of ranks.
        total: Floats = group.sum(terms, method="tree")
        return x + (total + self.bias)


class Model:
    """One rank's share of the model. Every rank has the norms, output biases and positions."""

    def __init__(self, group: sw.Group, config: dict[str, Any], weights: Weights) -> None:
        self.group = group
        width, tiles, epsilon = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        mine = range(tiles)[share(tiles, group.size, group.rank)]
        hidden = config.get("n_inner") or 4 * width
        self.blocks = []
        for layer in range(config["n_layer"]):
            attention, mlp = f"h.{layer}.attn", f"h.{layer}.mlp"
            heads = [Head(weights, attention, share(width, tiles, t), width) for t in mine]
            neurons = [Neurons(weights, mlp, share(hidden, tiles, t)) for t in mine]
            norms = [Norm(weights, f"h.{layer}.ln_{i}", epsilon) for i in (1, 2)]
            self.blocks.append(Block(norms[0], heads, weights.read(f"{attention}.c_proj.bias")))
            self.blocks.append(Block(norms[1], neurons, weights.read(f"{mlp}.c_proj.bias")))
        words = [share(config["vocab_size"], tiles, t) for t in mine]
        self.embeddings = {rows.start: weights.read("wte.weight", rows) for rows in words}
        self.positions = weights.read("wpe.weight")
        self.norm = Norm(weights, "ln_f", epsilon)
        self.seen = 0

    def embed(self, tokens: list[int]) -> Floats:
        # One rank has each token's row, and adding -0 changes no bit of it.
        rows = np.full((len(tokens), self.positions.shape[1]), -0.0, np.float32)
        for first, tile in self.embeddings.items():
            for row, token in zip(rows, tokens, strict=True):
                if first <= token < first + len(tile):
                    row[...] = tile[token - first]
        self.group.all_reduce(rows, out=rows)
        return rows + self.positions[self.seen : self.seen + len(tokens)]

    def feed(self, tokens: list[int]) -> Floats:
        """Takes the text's next tokens, and gives every rank the logits of the one after them."""
        x = self.embed(tokens)
        self.seen += len(tokens)
        for block in self.blocks:
            x = block(self.group, x)
        last = self.norm(x[-1])
        mine = [tile @ last for tile in self.embeddings.values()]
        logits: Floats = self.group.all_gather(np.concatenate([np.empty(0, np.float32), *mine]))
        return logits


def find_model(group: sw.Group, name: str) -> Path:
    """Rank 0 downloads the model, unless `name` is a folder."""
    folder = name
    if group.rank == 0 and not Path(name).is_dir():
        folder = snapshot_download(name, allow_patterns=FILES)
    return Path(os.fsdecode(group.broadcast(os.fsencode(folder))))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Continues a text greedily with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would")
    parser.add_argument("--tokens", type=int, default=16, help="how many to generate")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--logits", type=Path, help="saves each step's logits to this .npy file")
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    group = sw.world()
    folder = find_model(group, arguments.model)
    config = json.loads((folder / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    tokens = list(tokenizer.encode(arguments.prompt).ids)
    if len(tokens) + arguments.tokens > config["n_positions"]:
        sys.exit(f"the prompt and --tokens come to more than {config['n_positions']} tokens")

    weights = Weights(folder / "model.safetensors")
    model = Model(group, config, weights)
    steps = []
    for _ in range(arguments.tokens):
        steps.append(model.feed(tokens[model.seen :]))
        tokens.append(int(steps[-1].argmax()))

    held = group.gather([round(weights.bytes_read / 2**20)])
    if group.rank == 0:
        print(tokenizer.decode(tokens))
        print(f"MiB of weights on each rank: {held}")
        print(f"checksum of the logits: {hashlib.sha256(np.stack(steps).data).hexdigest()[:16]}")
        if arguments.logits:
            np.save(arguments.logits, steps)


if __name__ == "__main__":
    main()
