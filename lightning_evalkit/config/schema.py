"""The options, their types and their meanings."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, Unpack

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError, field_validator

from lightning_evalkit.config.files import folded, read_options
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import ConfigError, suggest

Task = Literal["binary", "multiclass", "multilabel", "regression", "retrieval", "clustering"]
InputType = Literal["probs", "logits", "scores", "labels"]
Average = Literal["binary", "macro", "micro", "weighted", "samples", "none"]
NanPolicy = Literal["propagate", "raise", "omit"]

_AnyCase = BeforeValidator(folded)

# Spellings that other libraries taught people, and what to write here.
_FAMILIAR = {
    "num_labels": "Write num_classes, for multilabel too.",
    **dict.fromkeys(["sample_weights", "weights", "weight"], "Pass sample_weight= with the data."),
    "num_outputs": "Remove it: the first batch gives the number of outputs.",
    "validate_args": "Remove it: the checks are always on, and cheap.",
    "thresholds": "For approximate ranking in constant memory write bins=N; for a decision threshold, threshold.",
    "top_k": "It belongs to one metric: {metric: accuracy, top_k: 5}, or Accuracy(top_k=5).",
    "beta": "It belongs to one metric: {metric: fbeta, beta: 2}, or FBetaScore(beta=2).",
    "max_fpr": "It belongs to one metric: {metric: auroc, max_fpr: 0.1}, or AUROC(max_fpr=0.1).",
    "multi_class": "One-vs-rest is the default. For one-vs-one write {metric: auroc, multi_class: ovo}.",
    "multidim_average": "Remove it. For a value per sample, pass group= with each sample's id.",
    "num_groups": "Remove it, and pass group= to update: groups need no declaring.",
    "labels": "Write classes to name them, or average_over to choose among them.",
    "compute_on_cpu": "Remove it: kept scores move to host memory by themselves.",
    "dist_sync_on_step": "Remove it: forward is local, and compute() combines the ranks.",
    "dist_sync_fn": "Remove it, and choose the ranks with process_group.",
    "compute_with_cache": "Remove it: results are never cached.",
    "min_recall": "Write at={'recall': ...}.",
    "min_sensitivity": "Write at={'recall': ...}.",
    "min_precision": "Write at={'precision': ...}.",
    "min_specificity": "Write at={'specificity': ...}.",
}


class Options(TypedDict, total=False):
    """The keywords that every entry point takes. ``help(Config)`` gives their meanings."""

    task: Task
    num_classes: int
    classes: Sequence[str] | Mapping[int, str]
    pos_label: int | str | Sequence[int | str]
    score_label: int | str
    input_type: InputType
    metrics: Sequence[str | Mapping[str, Any]]
    threshold: Any
    average: Average | None
    average_over: Sequence[int | str]
    ignore_index: int
    class_dim: int
    zero_division: float | str
    nan_policy: NanPolicy
    max_memory: int | str
    bins: int
    dedupe: Literal["ids"]
    keep_mistakes: int


def _option(meaning: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


class Config(BaseModel):
    """The options of an evaluation: a YAML, TOML or JSON file, a mapping or another Config, with overrides."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    task: Annotated[Task, _AnyCase] = _option("What is evaluated.", "binary")
    num_classes: int | None = _option("The number of classes, or of labels for multilabel.", gt=0, le=10**8)
    classes: list[Any] | dict[int, Any] | None = _option(
        "Class names: a list for the labels 0, 1, ..., or a mapping from label value to name."
    )
    pos_label: int | str | list[int | str] | None = _option(
        "Binary: the positive class, by label value or name, or several to pool. Default: the larger label."
    )
    score_label: int | str | None = _option(
        "Binary: the class that the score and the threshold speak for. Default: the larger label."
    )
    input_type: Annotated[InputType | None, _AnyCase] = _option(
        "What the predictions are. Default: floats are probs; integers and bools are labels."
    )
    metrics: list[str | dict[str, Any]] | None = _option(
        "Metric names, or mappings with `metric` and any of `name`, `average`, `at` and the metric's own options.",
        min_length=1,
    )
    # Threshold comes first, as it would also pass for a float and lose its exact cut.
    threshold: Threshold | float | list[float] | dict[str, float | str] | None = _option(
        "A number, one per label, a Result's threshold, or a rule such as {recall: 0.95}. Default: 0.5.",
        union_mode="left_to_right",
    )
    average: Annotated[Average | None, _AnyCase] = _option(
        "How classes are averaged. Default: binary for a binary task, otherwise macro."
    )
    average_over: list[int | str] | None = _option("The classes that enter an average, present or not.", min_length=1)
    ignore_index: int | None = _option("A target value that does not count.")
    class_dim: int | None = _option("The class dimension of the predictions. Default: 1 or the last, whichever fits.")
    zero_division: float | Literal["nan"] = _option("The value of a 0/0 ratio: 0, 1 or nan.", 0.0)
    nan_policy: Annotated[NanPolicy, _AnyCase] = _option("What NaN predictions do.", "propagate")
    max_memory: ByteSize = _option("The bytes of scores or rows that one process may keep, such as 4GiB.", 4 << 30)
    bins: int | None = _option("Rank approximately, in this many bins and constant memory.", ge=2, le=1 << 20)
    dedupe: Annotated[Literal["ids"] | None, _AnyCase] = _option("Count samples that share an id once.")
    keep_mistakes: int | None = _option("Keep this many of the most confident errors.", gt=0, le=10**6)

    def __init__(self, config: "ConfigSource" = None, **options: Unpack[Options]) -> None:
        path = Path(config) if isinstance(config, str | PathLike) else None
        try:
            written = {**options_in(config), **options}
            for key in written.keys() - Config.model_fields.keys():
                remedy = _FAMILIAR.get(key) or suggest(key, Config.model_fields)
                raise ConfigError(f"is not an option. {remedy}", str(key))
            try:
                super().__init__(**written)
            except ValidationError as error:
                raise _explained(error, written) from None
            self.plan  # noqa: B018  (building it checks the options against one another)
        except ConfigError as error:
            if path is None or error.key in options:
                raise
            raise ConfigError(f"{path}: {error}") from None

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        return value.tolist() if hasattr(value, "dtype") else value

    @field_validator("metrics", "average_over", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | Mapping) else value

    @field_validator("threshold", "num_classes", "ignore_index", "class_dim", "max_memory", mode="before")
    @classmethod
    def _not_a_switch(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("it takes a number")
        return value

    @field_validator("average", mode="before")
    @classmethod
    def _none_means_no_average(cls, value: Any) -> Any:
        return "none" if value is None else value

    @field_validator("zero_division")
    @classmethod
    def _zero_one_or_nan(cls, value: Any) -> float:
        if float(value) not in (0, 1) and not math.isnan(float(value)):
            raise ValueError("it takes 0, 1 or nan")
        return float(value)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> "Config":
        """pydantic's own would check nothing, and keep the old options' plan."""
        return type(self)(self, **update or {})

    def __getstate__(self) -> dict[Any, Any]:
        return {"options": options_in(self)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        Config.__init__(self, state["options"])

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> "Config":
        return self


ConfigSource = str | PathLike[str] | Mapping[str, Any] | Config | None


def options_in(source: ConfigSource) -> Mapping[str, Any]:
    if isinstance(source, str | PathLike):
        return read_options(Path(source))
    if isinstance(source, Config):
        return {key: getattr(source, key) for key in source.model_fields_set}
    if source is None or isinstance(source, Mapping):
        return source or {}
    raise ConfigError(f"config is a path, a mapping or a Config, not {reprlib.repr(source)}. Pass options by keyword.")


def _explained(error: ValidationError, written: Mapping[str, Any]) -> ConfigError:
    first, *others = error.errors()
    key = str(first["loc"][0])
    one_type = all(other["loc"][0] != key for other in others)  # or the message would be about just one of them
    cause = f" ({first['msg']})" * one_type
    return ConfigError(f"cannot be {reprlib.repr(written[key])}{cause}. {Config.model_fields[key].description}", key)


OPTIONS_HELP = "\n\nOptions:\n" + "\n".join(
    f"    {key}: {field.description}" for key, field in Config.model_fields.items()
)
Config.__doc__ = f"{Config.__doc__}{OPTIONS_HELP}"
