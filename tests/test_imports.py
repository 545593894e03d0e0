"""Imports point one way: cli → jobs → pipeline → stages → packets."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A part may import itself and the parts of later lines.
LAYERS = [
    "__init__ __main__",
    "cli",
    "datasets doctor training viewer",
    "api evaluation geometry.calibrate",
    "pipeline",
    "config",
    "capture sinks engine",
    "cameras timesync transport events model",
    "recordings",
    "geometry",
    "packets common",
    "errors",
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(names):
    return ".".join(names[:2]) if ".".join(names[:2]) in LEVELS else names[0]


def test_the_package_imports_only_downwards():
    upward = set()
    for path in (ROOT / "a2of_stream").rglob("*.py"):
        part = part_of(path.relative_to(ROOT / "a2of_stream").with_suffix("").parts)
        for package, *names in (name.split(".") for name in imported(path)):
            if package == "a2of_stream" and names != ["__version__"]:
                other = part_of(names)
                if other != part and LEVELS[other] <= LEVELS[part]:
                    upward.add(f"{path.relative_to(ROOT)} imports {other}")
    assert not upward


def test_only_the_tools_own_tests_import_them():
    paths = [*(ROOT / "a2of_stream").rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    borrowers = {path for path in paths for name in imported(path) if name.split(".")[0] == "tools"}
    assert all(path.is_relative_to(ROOT / "tests/tools") for path in borrowers)
