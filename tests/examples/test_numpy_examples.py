"""The FFT and the mixture of experts, on even, uneven and empty parts."""

import json

import pytest
from python_examples import launch, report


@pytest.mark.parametrize(
    ("ranks", "shape"), [(1, (8, 6, 4)), (3, (7, 5, 11)), (4, (30, 25, 17)), (6, (1, 2, 5))]
)
def test_fft_matches_numpy(ranks, shape):
    lines = report("fft.py", ranks, "--shape", *shape)
    assert float(lines["relative difference from numpy.fft.fftn"]) < 1e-14
    assert float(lines["relative difference after the inverse"]) < 1e-14


@pytest.mark.parametrize(("ranks", "tokens", "experts"), [(1, 50, 8), (3, 500, 8), (4, 3, 2)])
def test_mixture_of_experts_matches_the_dense_layer(ranks, tokens, experts):
    lines = report("mixture_of_experts.py", ranks, "--tokens", tokens, "--experts", experts)
    assert float(lines["largest difference from the dense layer"]) < 1e-13
    loads = json.loads(lines["tokens sent to each rank"])
    assert tokens <= sum(loads) <= min(ranks, 2) * tokens
    assert [load > 0 for load in loads] == [rank < experts for rank in range(ranks)]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("fft.py", ["--shape", 0, 1, 1]), ("mixture_of_experts.py", ["--experts", 1])],
)
def test_bad_options_are_refused(name, arguments):
    result = launch(name, 1, *arguments)
    assert result.returncode == 2
    assert "at least" in result.stderr
