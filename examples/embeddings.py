"""Retrieval and clustering: how well do raw pixels work as embeddings of the digits?"""

import torch
from sklearn.datasets import load_digits

import lightning_evalkit as ek

embeddings, digit = (torch.as_tensor(array) for array in load_digits(return_X_y=True))

metrics = [{"metric": "precision", "top_k": 10, "name": "precision@10"}, "map", "mrr"]
retrieval = ek.Evaluator(task="retrieval", metrics=metrics)
for queries in torch.arange(len(digit)).split(256):
    scores = ek.pairwise_cosine(embeddings[queries], embeddings, all_pairs=True)
    not_itself = queries[:, None] != torch.arange(len(digit))
    retrieval.update(scores, digit[queries, None] == digit, mask=not_itself)

print(retrieval.result(), ek.evaluate(embeddings, digit, task="clustering"), sep="\n\n")
