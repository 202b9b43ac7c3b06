"""Send a figure to each logger in the way that it takes one."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from lightning_evalkit.callback.frameworks import in_each


def log_figure(trainer: Any, key: str, figure: Any) -> None:
    step = _step_of_scalars(trainer)
    file_name = f"{quote(key.replace('/', '-'), safe='')}-step{step}.png"
    for logger in trainer.loggers or [None]:
        if isinstance(logger, in_each("loggers", "TensorBoardLogger")):
            logger.experiment.add_figure(key, figure, step, close=False)
        elif isinstance(logger, in_each("loggers", "WandbLogger")):
            logger.log_image(key, [figure], step=step)
        elif isinstance(logger, in_each("loggers", "MLFlowLogger")):
            logger.experiment.log_figure(logger.run_id, figure, f"plots/{file_name}")
        else:
            folder = Path(getattr(logger, "log_dir", None) or trainer.default_root_dir) / "plots"
            folder.mkdir(parents=True, exist_ok=True)
            figure.savefig(folder / file_name)


def _step_of_scalars(trainer: Any) -> int:
    """Lightning counts the batch that has just been trained on only after validation, and logs before counting it."""
    step: int = trainer.fit_loop.epoch_loop._batches_that_stepped
    return step - 1 if trainer.training else step
