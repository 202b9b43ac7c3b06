"""A whole medical evaluation, on any number of devices: `python examples/screening.py 2`.

It logs each epoch, keeps the checkpoint of best F1, fits the threshold for 95% recall on validation and applies it
to test, gives intervals, splits by subgroup, draws the figures and lists the worst mistakes.
"""

import sys
from pathlib import Path

import breast_cancer
import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import lightning_evalkit as ek

CONFIG = Path(__file__).parents[1] / "configs/screening.yaml"


class Classifier(breast_cancer.Classifier):
    def validation_step(self, batch):
        return {"logits": self(batch["x"]), "target": batch["target"], "group": batch["size"], "ids": batch["ids"]}


pl.seed_everything(0)
model, (train, val, test) = Classifier(), breast_cancer.loaders()
setup = {"devices": int(sys.argv[1]) if sys.argv[1:] else 1, "max_epochs": 5, "logger": CSVLogger("runs", "screening")}

evaluation = ek.EvalCallback(CONFIG, plots=["confusion", "roc", "calibration"], log_intervals=True)
trainer = pl.Trainer(callbacks=[evaluation, ModelCheckpoint(**evaluation.monitor("f1"))], **setup)
trainer.fit(model, train, val)
trainer.test(model, test, ckpt_path="best")
trainer.print(evaluation.results["test"].report(intervals=True), *evaluation.results["test"].mistakes(), sep="\n")
