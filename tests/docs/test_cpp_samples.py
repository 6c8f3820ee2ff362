"""The manual's whole C++ programs compile, and pass their own checks on three ranks."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = ROOT / os.environ.get("SHARDWISE_BUILD_DIR", "build/dev")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CPP_BLOCK = re.compile(r"^```cpp\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def programs(page):
    """Each whole program of a page, with the line that it starts on."""
    text = page.read_text(encoding="utf-8")
    for block in CPP_BLOCK.finditer(text):
        if "int main" in block[1]:
            yield text.count("\n", 0, block.start(1)) + 1, block[1]


def run(*command):
    environment = os.environ | {"SHARDWISE_TIMEOUT": "20"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def compiler():
    """The one that built the library, since another may have another ABI."""
    if not (BUILD_DIR / "lib/libshardwise.so").exists():
        pytest.fail(f"{BUILD_DIR} has no library: build it, or set SHARDWISE_BUILD_DIR")
    cache = (BUILD_DIR / "CMakeCache.txt").read_text()
    return re.search(r"^CMAKE_CXX_COMPILER:\w+=(.+)$", cache, re.MULTILINE)[1]


def test_the_readme_has_a_program():
    assert list(programs(ROOT / "README.md"))


@pytest.mark.parametrize(
    ("page", "line", "code"),
    [
        pytest.param(page, line, code, id=f"{page.name}:{line}")
        for page in PAGES
        for line, code in programs(page)
    ],
)
def test_program_passes_its_own_check(page, line, code, compiler, tmp_path):
    source, program, libraries = tmp_path / "sample.cpp", tmp_path / "sample", BUILD_DIR / "lib"
    # The compiler's messages then point into the page.
    source.write_text(f'#line {line} "{page.relative_to(ROOT)}"\n{code}', encoding="utf-8")
    flags = ["-std=c++20", "-O0", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    linking = ["-pthread", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lshardwise"]
    run(compiler, *flags, source, "-o", program, *linking)
    run(BUILD_DIR / "bin/shardwise", "run", "-n", "3", program)
