"""Any of our metrics as the ``scoring`` of scikit-learn's model selection."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from lightning_evalkit.config.schema import Config, ConfigSource, Options, options_in
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.errors import ConfigError
from lightning_evalkit.metrics.evaluator import evaluate
from lightning_evalkit.sklearn.arguments import as_numbers
from lightning_evalkit.sklearn.responses import label_values, response

# These describe batches and reports, which a scorer has none of.
_IDLE = ("class_dim", "dedupe", "keep_mistakes")


def scorer(metric: str | Mapping[str, Any], config: ConfigSource = None, **options: Unpack[Options]) -> "Scorer":
    """A picklable ``scoring=`` for ``cross_val_score``, ``GridSearchCV`` or ``RFECV``.

    ``metric`` is written like an entry of ``metrics``, or is the name of one in the config. The config gives the
    positive label and the threshold. A metric for which lower is better is negated.
    """
    written = {key: value for key, value in {**options_in(config), **options}.items() if key not in _IDLE}
    if isinstance(metric, str) and written.get("metrics"):
        listed = Config(written)
        named = zip(listed.plan.specs, listed.metrics or (), strict=True)
        metric = next((entry for spec, entry in named if spec.name == metric), metric)
    made = Scorer(Config(written, metrics=[metric]))
    spec = made.spec
    if made.config.task == "retrieval" or "groups" in spec.needs:
        raise ConfigError(f"{spec.name} needs each row's group, which a scorer is not given. Use evaluate().", "metric")
    if spec.formula.higher_is_better is None:
        raise ConfigError(f"{spec.name} is neither better high nor better low. Choose another.", "metric")
    if spec.average == "none":
        raise ConfigError("is 'none', but a scorer gives one number. Choose another, such as 'macro'.", "average")
    return made


@dataclass(frozen=True)
class Scorer:
    config: Config

    @property
    def spec(self) -> Spec:
        return self.config.plan.specs[0]

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        config, spec = self.config, self.spec
        if config.plan.classifies:
            preds, input_type = response(estimator, X, config.plan)
            target = label_values(y, "y", config.plan)
            config = Config(
                config, input_type=input_type, threshold=config.threshold if "decisions" in spec.needs else None
            )
        elif config.task == "clustering":
            preds, target = as_numbers(X, "X"), estimator.predict(X)
        else:
            preds, target = estimator.predict(X), as_numbers(y, "y")
        value = evaluate(preds, target, config, sample_weight=sample_weight)[spec.name].item()
        return value if spec.formula.higher_is_better else -value

    def _accept_sample_weight(self) -> bool:
        """A search asks this of each scorer in a dict before it passes weights."""
        return True

    def __repr__(self) -> str:
        return f"scorer({self.spec.name!r})"
