"""The GPT-2 example, on the real weights: a download of 550 MB, without which these tests skip."""

import json
from pathlib import Path

import numpy as np
import pytest
from python_examples import launch, report

huggingface_hub = pytest.importorskip("huggingface_hub")
safetensors_numpy = pytest.importorskip("safetensors.numpy")
tokenizers = pytest.importorskip("tokenizers")

MODEL = "openai-community/gpt2"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
PROMPT = "Alan Turing theorized that computers would"
TOKENS = 6


def download(name):
    try:
        return huggingface_hub.hf_hub_download(MODEL, name, local_files_only=True)
    except OSError:
        return huggingface_hub.hf_hub_download(MODEL, name)


@pytest.fixture(scope="module")
def folder():
    try:
        paths = [download(name) for name in FILES]
    except OSError as error:
        pytest.skip(f"needs {MODEL} from Hugging Face, which could not be downloaded: {error}")
    return Path(paths[0]).parent


@pytest.fixture(scope="module")
def runs(folder, tmp_path_factory):
    """For each number of ranks, the logits and the MiB of weights on each rank."""
    path = tmp_path_factory.mktemp("gpt2") / "logits.npy"
    found = {}
    for ranks in (1, 2, 3, 4):
        options = ["--model", folder, "--tokens", TOKENS, "--logits", path]
        lines = report("gpt2.py", ranks, PROMPT, *options)
        found[ranks] = np.load(path), json.loads(lines["MiB of weights on each rank"])
        path.unlink()
    return found


def plain_forward(w, tokens):
    """Whole matrices, no cache, and no code in common with the example."""

    def norm(x, name):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return z * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    n = len(tokens)
    x = w["wte.weight"][tokens] + w["wpe.weight"][:n]
    for layer in (f"h.{i}" for i in range(12)):
        qkv = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = qkv.reshape(n, 3, 12, 64).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(n), q @ k.transpose(0, 2, 1) / 8, -np.inf)
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        heads = odds / odds.sum(-1, keepdims=True) @ v
        x = x + linear(np.hstack(heads), f"{layer}.attn.c_proj")
        h = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_logits_have_the_bits_of_one_rank(runs, ranks):
    np.testing.assert_array_equal(runs[ranks][0].view(np.uint32), runs[1][0].view(np.uint32))


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_each_rank_holds_only_its_share(runs, ranks):
    (whole,) = runs[1][1]
    replicated = 4  # MiB, nearly all of it the positions' embedding.
    assert len(runs[ranks][1]) == ranks
    assert all(0 <= held - whole / ranks <= replicated for held in runs[ranks][1])


def test_tokens_are_those_of_a_plain_forward_pass(folder, runs):
    logits = runs[3][0]
    assert logits.shape == (TOKENS, 50257)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    generated = logits.argmax(axis=1).tolist()
    weights = safetensors_numpy.load_file(folder / "model.safetensors")
    # Attention is causal, so one pass over the whole text gives the logits of every step.
    text = [*tokenizer.encode(PROMPT).ids, *generated[:-1]]
    expected = plain_forward(weights, text)[-TOKENS:]
    assert generated == expected.argmax(axis=1).tolist()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2e-3)


def test_a_text_longer_than_the_model_is_refused(folder):
    result = launch("gpt2.py", 1, "--model", folder, "--tokens", 1024)
    assert result.returncode == 1
    assert "more than 1024 tokens" in result.stderr
