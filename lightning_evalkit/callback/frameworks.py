"""What differs between ``pytorch_lightning`` and ``lightning.pytorch``, and what we read from inside a Trainer."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lightning_evalkit.combine.ranks import Ranks

_PACKAGES = ["pytorch_lightning", *["lightning.pytorch"] * bool(find_spec("lightning"))]


def in_each(module: str, name: str) -> tuple[Any, ...]:
    """The class of this name from each package that is installed."""
    return tuple(getattr(import_module(f"{package}.{module}"), name) for package in _PACKAGES)


if TYPE_CHECKING:
    from pytorch_lightning import Callback as AnyCallback
else:

    class AnyCallback(*in_each("callbacks", "Callback")):
        """The two packages have unrelated Callback classes, and each Trainer accepts only its own."""


def data_parallel_group(trainer: Any) -> Any:
    """The ranks among which the samples are split. Tensor-parallel peers all see the same ones."""
    mesh: Any = getattr(trainer.strategy, "device_mesh", None)
    return (
        mesh["data_parallel"].get_group() if "data_parallel" in (getattr(mesh, "mesh_dim_names", None) or ()) else None
    )


def ranks_of(trainer: Any) -> Ranks:
    if trainer.world_size == 1:  # a process group may be left over from another Trainer
        return Ranks()
    group = data_parallel_group(trainer)
    ranks = Ranks.of(group, trainer.strategy.root_device)
    if ranks.size == 1 and group is None:
        raise RuntimeError(
            f"{type(trainer.strategy).__name__} runs several processes without torch.distributed, so EvalCallback "
            "cannot combine them. Evaluate on one device, or use a DDP, FSDP or DeepSpeed strategy."
        )
    return ranks


def _loop_of(trainer: Any, stage: str) -> Any:
    if stage == "val":
        return trainer.fit_loop.epoch_loop.val_loop if trainer.state.fn == "fit" else trainer.validate_loop
    return trainer.fit_loop if stage == "train" else trainer.test_loop


def rewind_validation(trainer: Any) -> None:
    """After a resume, Lightning may run only as many validation batches as were left. Have it run them all."""
    loop = _loop_of(trainer, "val")
    if loop.batch_progress.current.ready:
        loop.restarting = False
        loop.reset()


def stored_callback_state(trainer: Any, key: str) -> dict[str, Any] | None:
    """Older Lightning restores callbacks for ``fit`` alone, so the checkpoint is read again."""
    state: dict[str, Any] | None = trainer.strategy.load_checkpoint(trainer.ckpt_path).get("callbacks", {}).get(key)
    return state


def loaders_of(trainer: Any, stage: str) -> tuple[dict[str, Any], str]:
    """The stage's loaders by name, after Lightning has given them its samplers, and the mode that combines them."""
    combined = _loop_of(trainer, stage)._combined_loader
    names = ["/".join(map(str, path)) for path in _paths(combined.iterables)]
    if len(names) != len(combined.flattened):
        names = [str(index) for index in range(len(combined.flattened))]
    return dict(zip(names, combined.flattened, strict=True)), combined._mode


def _paths(loaders: Any) -> Iterator[tuple[Any, ...]]:
    if not isinstance(loaders, Mapping | list | tuple):
        yield ()
        return
    for key, inner in loaders.items() if isinstance(loaders, Mapping) else enumerate(loaders):
        yield from ((key, *path) for path in _paths(inner))
