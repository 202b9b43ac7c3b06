"""Imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lightning_evalkit"
LINE = [
    "errors",
    "registry",
    "kernels",
    "config",
    "inputs",
    "tallies",
    "combine",
    "formulas",
    "tasks",
    "results",
    "metrics",
]
ON_TOP = ["callback", "sklearn", "features"]
MODULES = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "write imports in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_follow_the_line():
    for path in MODULES:
        allowed = [*LINE, layer(path)] if layer(path) in ON_TOP else LINE[: LINE.index(layer(path)) + 1]
        for name in imports(path):
            assert not name.startswith("lightning_evalkit.") or name.split(".")[1] in allowed, (path, name)


@pytest.mark.parametrize(
    ("prefix", "home"),
    [
        ("torch.distributed", "combine/ranks.py"),
        ("pytorch_lightning", "callback/"),
        ("lightning.", "callback/"),
        ("sklearn.metrics", "nowhere"),
    ],
)
def test_who_knows_what(prefix, home):
    for path in MODULES:
        if any(name.startswith(prefix) for name in imports(path)):
            assert path.relative_to(PACKAGE).as_posix().startswith(home), path


WITHOUT_EXTRAS = """
import sys, torchmetrics  # it trusts the metadata of matplotlib, so it must load before that is hidden
sys.modules.update(sklearn=None, matplotlib=None, lightning=None)
import lightning_evalkit as ek
result = ek.evaluate([0.2, 0.9], [0, 1])
result.report(intervals=True)
lazy = ("pytorch_lightning", "lightning_evalkit.features", "lightning_evalkit.sklearn", "lightning_evalkit.tasks.re")
assert not [name for name in sys.modules if name.startswith(lazy)]
ek.EvalCallback()
from lightning_evalkit import features, sklearn
assert sklearn.f1_score([0, 1], [0, 1]) == 1
for needs_an_extra in (lambda: result.plot("roc"), lambda: features.select([[0.0], [1.0]], [0, 1], method="tree", k=1)):
    try:
        needs_an_extra()
    except ImportError as error:
        print(error)
"""


def test_the_core_needs_no_extra_and_loads_no_lightning():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "'plots' extra" in run.stdout
    assert "'sklearn' extra" in run.stdout
