"""The manual's code runs, and its tables are current."""

import copy
import doctest
import re
import runpy
import tomllib
from importlib import import_module
from pathlib import Path

import pydantic
import pytest
import torch
import torchmetrics.classification

import lightning_evalkit as ek
from lightning_evalkit import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore::lightning_evalkit.EvalWarning")  # the models are barely trained
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    for task in registry.TASKS:
        registry.task_module(task)
    monkeypatch.setattr(registry, "_by_task", copy.deepcopy(registry._by_task))
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    torch.manual_seed(0)
    text, namespace = page.read_text(), {"__name__": "manual"}
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "yaml":
            (tmp_path / "block.yaml").write_text(code)
            ek.Config("block.yaml")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_docstring_examples():
    paths = [path for path in ROOT.glob("lightning_evalkit/**/*.py") if ">>>" in path.read_text()]
    assert paths
    for path in paths:
        module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert doctest.testmod(module).failed == 0, path


def test_generated_parts_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]():
        if path.suffix == ".json" and pydantic.VERSION.startswith("2.7."):
            continue  # the oldest pydantic lays the same schema out differently
        assert path.read_text() == text, "run python docs/generate.py"


def test_every_torchmetrics_class_has_a_counterpart():
    page = (ROOT / "docs/migrating.md").read_text()
    for name in {re.sub("^(Binary|Multiclass|Multilabel)", "", name) for name in torchmetrics.classification.__all__}:
        assert f"`{name}`" in page or name == "Dice"  # gone from torchmetrics by 1.9
    same_names = next(line for line in page.splitlines() if line.endswith("| the same name |"))
    assert set(re.findall(r"`(\w+)`", same_names)) <= set(ek.__all__)


def test_the_guards_of_private_behaviour_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*.py"))
    for name in re.findall(r"`(test_\w+)`", (ROOT / "docs/compatibility.md").read_text()):
        assert f"def {name}(" in tests


def test_the_oldest_set_pins_every_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for requirement in (*project["dependencies"], *extras["plots"], *extras["sklearn"]):
        pin = re.escape(requirement.replace(">=", "=="))
        assert re.search(rf"(?m)^{pin}(\.0)?$", (ROOT / "tests/oldest.txt").read_text()), requirement
