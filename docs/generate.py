"""Rewrites the parts of the manual that come from the code: `python docs/generate.py`."""

import json
import re
from pathlib import Path

from tabulate import tabulate

import lightning_evalkit as ek
from lightning_evalkit import registry

DOCS = Path(__file__).parent
BETTER = {True: "higher", False: "lower", None: ""}


def table(rows, headers):
    return re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", tabulate(rows, headers, "github", disable_numparse=True)))


def metric_table(tasks):
    classes = [kind for name in ek.__all__ if hasattr(kind := getattr(ek, name), "formula")]
    classes = [kind for kind in classes if kind.default_task in tasks and kind not in (ek.ROC, ek.PrecisionRecallCurve)]
    names = {kind.formula: kind.__name__ for kind in classes}
    rows = []
    for formula in dict.fromkeys(formula for task in tasks for formula in registry.formulas(task)):
        options = [
            f"`{n}`" if p.default in (p.empty, None) else f"`{n}={p.default}`" for n, p in formula.options.items()
        ]
        only = f" Only {', '.join(formula.tasks)}." * (len(formula.tasks) < len(tasks))
        rows.append(
            [
                ", ".join(f"`{name}`" for name in (formula.name, *formula.aliases)),
                f"`{names[formula.name]}`",
                formula.function.__doc__ + only,
                ", ".join(options),
                "{:g} to {:g}".format(*formula.bounds),
                BETTER[formula.higher_is_better],
            ]
        )
    return table(
        sorted(rows, key=lambda row: row[0].split(",")[0]), ["name", "class", "meaning", "options", "range", "better"]
    )


def pages():
    """The text that each file should have."""
    parts = {task: metric_table([task]) for task in registry.TASKS if task not in registry.CLASSIFICATION}
    parts["classification"] = metric_table(registry.CLASSIFICATION)
    parts["options"] = table(
        [[f"`{key}`", field.description] for key, field in ek.Config.model_fields.items()], ["option", "meaning"]
    )

    def filled(match):
        return f"<!-- generated: {match[1]} -->\n{parts[match[1]]}\n<!-- end -->"

    for name in ("metrics.md", "config.md"):
        yield DOCS / name, re.sub(r"(?s)<!-- generated: (\w+) -->.*?<!-- end -->", filled, (DOCS / name).read_text())
    schema = ek.Config.model_json_schema() | {"description": "A lightning_evalkit config file."}
    yield DOCS / "config.schema.json", json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
