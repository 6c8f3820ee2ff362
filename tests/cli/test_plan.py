"""`shardwise plan`."""

import itertools
import os
import pty
import re

import pytest
from cli_programs import ROOT, SHARDWISE, call

ESCAPE = re.compile(r"\x1b\[[\d;]*m")
MOVE = re.compile(r"^rank +(\d+) -> rank +(\d+) +(\d+) B  \[(.*)\]$", re.MULTILINE)


def command(shape, mesh, source, target, *flags):
    words = ["--shape", shape, "--mesh", mesh, "--from", source, "--to", target]
    return [SHARDWISE, "plan", *words, *flags]


def plan(*words):
    result = call(command(*words))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def labels(text):
    """The blocks' labels in the first picture, row by row."""
    picture = text.split("\n\n")[1]
    width = picture.splitlines()[0].find("  to ")
    rows = [line[:width] if width > 0 else line for line in picture.splitlines()]
    return [words for row in rows if "|" in row and (words := row.replace("|", " ").split())]


def test_the_guide_shows_the_real_output():
    guide = (ROOT / "docs/sharding.md").read_text()
    words, output = re.search(r"^\$ shardwise (plan .*?)\n(.*?)^```", guide, re.M | re.S).groups()
    assert call([SHARDWISE, *words.split()]).stdout == output


def test_transposing_the_mesh_swaps_two_elements():
    text = plan("2,2", "x=2,y=2", "x,y", "y,x", "--dtype", "float64")
    assert "Moves 16 B between ranks, and leaves 16 B in place." in text
    assert sorted(MOVE.findall(text)) == [("1", "2", "8", "0:1, 1:2"), ("2", "1", "8", "1:2, 0:1")]


def owned(shape, spec, rank):
    """The indices that a rank of the mesh x=2,y=3 holds."""
    places = {"x": (rank // 3, 2), "y": (rank % 3, 3)}
    axes = []
    for extent, entry in zip(shape, spec.split(","), strict=True):
        indices = range(extent)
        for name in re.findall("[xy]", entry):
            place, parts = places[name]
            size, extra = divmod(len(indices), parts)
            indices = indices[place * size + min(place, extra) :][: size + (place < extra)]
        axes.append(indices)
    return set(itertools.product(*axes))


SPECS = ["_,_", "x,_", "_,y", "x,y", "y,x", "x+y,_", "_,y+x"]


@pytest.mark.parametrize("source", SPECS)
@pytest.mark.parametrize("target", SPECS)
def test_moves_bring_each_rank_just_what_it_lacks(source, target):
    text = plan("7,5", "x=2,y=3", source, target, "--dtype", "int16")
    had = [owned((7, 5), source, rank) for rank in range(6)]
    got, sent = [[] for _ in had], [0 for _ in had]
    for sender, receiver, size, box in MOVE.findall(text):
        ranges = [range(*map(int, part.split(":"))) for part in box.split(",")]
        elements = set(itertools.product(*ranges))
        assert elements <= had[int(sender)]
        assert int(size) == 2 * len(elements)
        got[int(receiver)] += elements
        sent[int(sender)] += int(size)
    assert f"Moves {sum(sent)} B " in text
    for rank in range(6):
        wanted = owned((7, 5), target, rank)
        assert sorted(got[rank]) == sorted(wanted - had[rank])
        kept, received = 2 * len(wanted & had[rank]), 2 * len(got[rank])
        row = f"\nrank {rank} +{kept} B +{sent[rank]} B +{received} B"
        assert sum(sent) == 0 or re.search(row, text)


@pytest.mark.parametrize(
    ("words", "rows", "note"),
    [
        (("8,6", "x=2,y=2", "y,x", "_"), ["0 2", "1 3"], "on 4 ranks"),
        (("8", "x=2,y=2", "y+x", "_"), ["0 2 1 3"], "float32[8], 32 B"),
        (("8,6", "x=2,y=2", "_,y", "x"), ["0,2 1,3"], "2 copies of each block"),
        (("2", "x=4", "x", "_"), ["0 1"], "nothing on ranks 2"),
        (("0,3", "x=3", "x", "_"), [], "nothing on ranks 0-2"),
        (("4,4,4", "x=2,y=2,z=2", "x,y,z", "_"), ["0 1", "2 3", "4 5", "6 7"], "[2:4, :, :]"),
        (("4,9,4,9", "x=2,y=2", "x,_,y", "_"), ["0 1", "2 3"], "[:, 0:9, :, 0:9]"),
        (("64", "x=16", "x", "_"), ["0 1 2 3 4 5 ... 15"], "only the first 32"),
        (("8,6", "x=2,y=2", "x", "x,y", "--partial", "y"), ["0+1", "2+3"], "reduce_scatter"),
        (("8,6", "x=4", "x", "a,b", "--to-mesh", "a=2,b=2"), list("0123"), "Moves 96 B"),
    ],
)
def test_picture_shows_who_holds_what(words, rows, note):
    text = plan(*words)
    assert labels(text) == [row.split() for row in rows]
    assert note in text


def test_a_large_plan_fits_a_terminal():
    text = plan("1048576x1048576", "x=64,y=64", "x+y", "_,x+y", "--dtype", "bfloat16")
    assert "2 TiB, on 4096 ranks" in text
    assert "leaves 512 MiB in place" in text
    assert len(text.splitlines()) < 100
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("spec", ["(x,y),None", "((x, y), None)", "((x,y),)", "x+y", " x + y , _ "])
def test_spellings_of_a_spec_agree(spec):
    assert plan("(8, 6)", "x=2, y=2", spec, "()") == plan("8,6", "x=2,y=2", "x+y,_", "_,_")


def test_colour_follows_the_rank_and_changes_no_text():
    words = ("8,6", "x=2,y=2", "x,y", "y,x")
    coloured = plan(*words, "--color", "always")
    assert ESCAPE.sub("", coloured) == plan(*words)
    pairs = set(re.findall(r"48;5;(\d+)m *(?:rank )?(\d) *\x1b", coloured))
    assert len(pairs) == len(dict(pairs)) == 4


@pytest.mark.parametrize(
    ("variables", "flags", "coloured"),
    [
        ({}, [], True),
        ({"NO_COLOR": "1"}, [], False),
        ({"TERM": "dumb"}, [], False),
        ({}, ["--color=never"], False),
        ({"NO_COLOR": "1"}, ["--color=always"], True),
    ],
)
def test_colour_on_a_terminal(variables, flags, coloured):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0), open(terminal, "wb"):
        variables = {"NO_COLOR": "", "TERM": "xterm"} | variables
        result = call(command("4", "x=2", "x", "x", *flags), variables, stdout=terminal)
        assert result.returncode == 0
        text = b""
        while b"in place" not in text:
            text += os.read(screen, 4096)
    assert (b"\x1b" in text) == coloured


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--shape", "8,-6", "not '-6'"),
        ("--shape", "8,,6", "not ''"),
        ("--shape", "", "from 1 to 8 extents"),
        ("--shape", "1,1,1,1,1,1,1,1,1", "from 1 to 8 extents"),
        ("--shape", "4294967296,4294967296", "too many elements"),
        ("--mesh", "x=2,y", "'y' is not NAME=SIZE"),
        ("--mesh", "x=0", "not '0'"),
        ("--mesh", "x=2,x=2", "--mesh 'x=2,x=2': "),
        ("--mesh", "None=2", "'None' is not a name"),
        ("--mesh", "x=65536,y=65536", "more than 1048576 ranks"),
        ("--from", "z", "--from 'z': "),
        ("--from", "x,x", "--from 'x,x': "),
        ("--to", "x,y,_", "--to 'x,y,_': "),
        ("--to", "(x,y", "'(x,y' is not a name"),
        ("--to", ",x", "has an empty entry"),
        ("--to-mesh", "z=3", "has 3 ranks, but --mesh has 4"),
        ("--partial", "z", "--partial 'z': "),
        ("--dtype", "float33", "--dtype 'float33': "),
        ("--color", "red", "not 'red'"),
        ("--colour", "never", "unknown option '--colour'"),
    ],
)
def test_bad_value_is_named(flag, value, message):
    result = call(command("8,6", "x=2,y=2", "x,y", "y,x", flag, value))
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_missing_option_is_named():
    result = call([SHARDWISE, "plan", "--shape", "8", "--mesh", "x=2", "--from", "x"])
    assert (result.returncode, result.stdout) == (2, "")
    assert "--to is missing" in result.stderr
