"""The manual's whole Python programs pass their own checks on three ranks."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = ROOT / os.environ.get("SHARDWISE_BUILD_DIR", "build/dev")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

PRINT_PUBLIC_NAMES = """
import shardwise as sw
for name in sw.__all__:
    print(name)
    value = getattr(sw, name)
    if isinstance(value, type) and not issubclass(value, (Exception, tuple)):
        print(*(member for member in dir(value) if not member.startswith("_")))
"""


def programs(page):
    """Each whole program of a page, with the line that it starts on."""
    text = page.read_text(encoding="utf-8")
    for block in PYTHON_BLOCK.finditer(text):
        if "import shardwise" in block[1]:
            yield text.count("\n", 0, block.start(1)) + 1, block[1]


def run(*command):
    if not (BUILD_DIR / "python/shardwise").is_dir():
        pytest.fail(f"{BUILD_DIR} has no Python package: build it, or set SHARDWISE_BUILD_DIR")
    settings = {"PYTHONPATH": str(BUILD_DIR / "python"), "SHARDWISE_TIMEOUT": "20"}
    environment = os.environ | settings | {"PYTHONOPTIMIZE": ""}  # The checks are assertions.
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_readme_has_a_program():
    assert list(programs(ROOT / "README.md"))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        pytest.param(line, code, id=f"{page.name}:{line}")
        for page in PAGES
        for line, code in programs(page)
    ],
)
def test_program_passes_its_own_check(line, code, tmp_path):
    for framework in ("jax", "torch"):
        if f"import {framework}" in code and not importlib.util.find_spec(framework):
            pytest.skip(f"needs {framework}; `make test-all` runs it")
    source = tmp_path / "sample.py"
    # A traceback then has the page's line numbers.
    source.write_text("\n" * (line - 1) + code, encoding="utf-8")
    run(BUILD_DIR / "bin/shardwise", "run", "-n", "3", sys.executable, "-W", "error", source)


def test_the_reference_has_every_public_name():
    page = PYTHON_BLOCK.sub("", (ROOT / "docs/python.md").read_text(encoding="utf-8"))
    code = " ".join(re.findall(r"`([^`\n]+)`", page))
    names = set(run(sys.executable, "-c", PRINT_PUBLIC_NAMES).split())
    assert "all_reduce" in names
    assert names - set(re.findall(r"\w+", code)) == set()
