"""The notebook picture is well-formed, to scale, and names the ranks that really hold each part."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import shardwise as sw
from shardwise._picture import draw_layout


def pictures(shape, mesh, spec, **options):
    """Each rank's picture, and the slices that it holds."""

    def draw(group):
        array = sw.shard(np.zeros(shape), sw.Mesh(group, mesh), spec, **options)
        bounds = zip(array.offset, array.local.shape, strict=True)
        slices = ", ".join(f"{first}:{first + extent}" for first, extent in bounds)
        return ElementTree.fromstring(array._repr_html_()), f"[{slices}]"

    return sw.run_threads(int(np.prod(list(mesh.values()))), draw)


def tooltips(picture):
    return sorted(title.text for title in picture.iter("title"))


def text_of(picture):
    return " ".join(picture.itertext())


@pytest.mark.parametrize(
    ("shape", "spec"),
    [
        ((9,), (("z", "x", "y"),)),
        ((5, 7), ("y", ("z", "x"))),
        ((3, 2, 5, 4), ("z", None, "x", "y")),
    ],
)
def test_each_rank_is_drawn_on_its_own_part(shape, spec):
    drawn = pictures(shape, {"x": 2, "y": 2, "z": 2}, spec)
    expected = [f"rank {rank}: {slices}" for rank, (_, slices) in enumerate(drawn)]
    for rank, (picture, _) in enumerate(drawn):
        assert tooltips(picture) == expected
        (outlined,) = (g for g in picture.iter("g") if g.find("rect").get("stroke") == "black")
        assert tooltips(outlined) == [expected[rank]]


def test_replicas_share_a_rectangle():
    picture, _ = pictures((4, 3), {"x": 2, "y": 2}, ("y", None))[0]
    assert tooltips(picture) == ["ranks 0, 2: [0:2, 0:3]", "ranks 1, 3: [2:4, 0:3]"]


def test_parts_are_to_scale_and_empty_ones_are_named():
    picture, _ = pictures((4,), {"x": 3}, ("x",), sizes=[1, 0, 3])[1]
    small, large = (float(rect.get("width")) for rect in picture.iter("rect"))
    assert large == 3 * small
    assert "Empty on rank 1." in text_of(picture)


def test_arrays_of_no_axes_or_no_elements():
    assert tooltips(pictures((), {"x": 2}, ())[0][0]) == ["ranks 0-1: []"]
    assert "Empty on ranks 0-1." in text_of(pictures((4, 0), {"x": 2}, ("x", None))[0][0])


@pytest.mark.parametrize("mesh", [{"x": 10_000}, {"x": 20, "y": 20, "z": 25}])
def test_very_many_parts_give_a_small_picture_that_says_what_it_leaves_out(mesh):
    page = draw_layout("", mesh, [[name] for name in mesh], [[1] * n for n in mesh.values()], 0)
    left_out = int(re.search(r"(\d+) of 10000 parts are not drawn", page)[1])
    assert page.count("<rect") == 10_000 - left_out
    assert len(page) < 400_000


def test_names_are_escaped():
    picture, _ = pictures((2,), {"<b>&": 1}, ("<b>&",))[0]
    assert "<b>&" in picture.find("div/code").text
