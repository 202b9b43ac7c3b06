"""Train on the breast-cancer data, log precision, recall, F1 and AUROC each epoch, and end with the test report.

python examples/train.py --config configs/zero_positive.yaml --devices 2

Training itself depends on the number of devices. To evaluate the same weights on another number, pass --checkpoint.
"""

import argparse

import pytorch_lightning as pl
from breast_cancer import Classifier, loaders
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import lightning_evalkit as ek


def print_epoch(trainer, module):
    values = "  ".join(f"{key} {value:.4f}" for key, value in trainer.callback_metrics.items())
    module.print(f"epoch {trainer.current_epoch}  {values}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", help="skip training, and test these weights")
    args = parser.parse_args()

    pl.seed_everything(0)
    evaluation = ek.EvalCallback(args.config)
    best = ModelCheckpoint(**evaluation.monitor("f1"))
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=args.devices,
        max_epochs=args.epochs,
        callbacks=[evaluation, best, LambdaCallback(on_train_epoch_end=print_epoch)],
        logger=CSVLogger("runs", name="train"),
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    model, (train, val, test) = Classifier(), loaders()
    if not args.checkpoint:
        trainer.fit(model, train, val)
    trainer.test(model, test, ckpt_path=args.checkpoint or "best", verbose=False)
    if trainer.is_global_zero:
        print(f"\nTest report for {args.checkpoint or best.best_model_path}\n")
        print(evaluation.results["test"].report(digits=4))


if __name__ == "__main__":
    main()
