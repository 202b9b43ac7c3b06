"""Verification: are two images of the same digit? Cosine scores of pairs, with FAR, FRR, EER and TAR at a FAR."""

import torch
from sklearn.datasets import load_digits

import lightning_evalkit as ek

pixels, digit = (torch.as_tensor(array) for array in load_digits(return_X_y=True))
embeddings = pixels - pixels.mean(0)
torch.manual_seed(0)


def pairs(images):
    first, second = images[torch.randint(len(images), (2, 20_000))]
    first, second = first[first != second], second[first != second]
    return ek.pairwise_cosine(embeddings[first], embeddings[second]), digit[first] == digit[second]


config = {
    "classes": ["impostor", "genuine"],
    "input_type": "scores",
    "metrics": ["far", "frr", "eer", {"metric": "tar", "at": {"far": 0.001}, "name": "tar@0.1%"}],
}
development, evaluation = torch.randperm(len(digit)).chunk(2)
threshold = ek.evaluate(*pairs(development), config, threshold={"far": 0.01}).threshold
print(ek.evaluate(*pairs(evaluation), config, threshold=threshold))
