"""Token classification as with a Hugging Face model: logits of [batch, tokens, classes], and labels padded with -100.

Each token is scored by itself; these are not the scores of whole entities.
"""

from types import SimpleNamespace

import pytorch_lightning as pl
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import lightning_evalkit as ek

TAGS = ["O", "PER", "LOC", "ORG"]


def sentence():
    """Each tag has ten words of its own, and a fifth of the words are drawn at random."""
    labels = torch.multinomial(torch.tensor([7.0, 1, 1, 1]), int(torch.randint(5, 20, ())), replacement=True)
    words = 10 * labels + torch.randint_like(labels, 10)
    return torch.where(torch.rand(len(words)) < 0.2, torch.randint_like(words, 40), words), labels


def collate(sentences):
    words, labels = zip(*sentences, strict=True)
    return {
        "input_ids": pad_sequence(words, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


class Tagger(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Embedding(40, len(TAGS))

    def forward(self, input_ids, labels):
        logits = self.net(input_ids)
        return SimpleNamespace(loss=torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels), logits=logits)

    def training_step(self, batch):
        return self(**batch).loss

    def validation_step(self, batch):
        return {"logits": self(**batch).logits, "target": batch["labels"]}  # neither flattened nor filtered

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)


pl.seed_everything(0)
train, val = (DataLoader([sentence() for _ in range(size)], 32, collate_fn=collate) for size in (600, 201))

evaluation = ek.EvalCallback(
    task="multiclass",
    classes=TAGS,
    ignore_index=-100,
    class_dim=-1,  # or a first batch of four tokens could be read either way
    average="micro",
    average_over=TAGS[1:],  # most tokens are O, which would flatter the average
    metrics=["precision", "recall", "f1"],
    split="sharded",  # for several devices: collate keeps the sentences in order
)
trainer = pl.Trainer(devices=1, max_epochs=3, callbacks=[evaluation], default_root_dir="runs")
trainer.fit(Tagger(), train, val)
print(evaluation.results["val"])
