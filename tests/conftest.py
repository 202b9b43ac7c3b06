import csv
import os
from pathlib import Path

import pandas as pd
import pytest
import torch

from lightning_evalkit.kernels import tensors
from tests.ranks import World


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


class PublicData:
    def __init__(self, folder):
        self.folder = folder
        with open(folder / "published_values.csv") as file:
            self.printed = {(row["file"], row["quantity"]): row["published"] for row in csv.DictReader(file)}

    def table(self, name):
        return pd.read_csv(self.folder / f"{name}.csv", float_precision="round_trip")

    def published(self, name, quantity):
        """The published value, to within the last digit that its source printed."""
        text = self.printed[f"{name}.csv", quantity]
        return pytest.approx(float(text), abs=max(10.0 ** -len(text.partition(".")[2]), 1e-12), rel=0)


@pytest.fixture(scope="session")
def public():
    if "EVALKIT_DATA" not in os.environ:
        pytest.skip("EVALKIT_DATA does not name the folder of public data")
    return PublicData(Path(os.environ["EVALKIT_DATA"]))


@pytest.fixture(params=["host", "accelerator"])
def route(request, monkeypatch):
    """Runs a test once as the CPU does it, and once with CPU tensors on the accelerator's route."""
    monkeypatch.setattr(tensors, "HOST_ROUTE", request.param == "host")


@pytest.fixture(scope="session")
def world():
    return World()
