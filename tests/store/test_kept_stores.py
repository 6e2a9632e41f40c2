"""What released versions wrote must open in every later one. Never regenerate these archives.

plain.tar.xz is of 0.1.0. parts.tar.xz is of the first version with parts and exported models.
Each holds what `dgsweep results` printed at the time.
"""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dgsweep as api
from tests.helpers import dgsweep


def unpacked(name, folder):
    with tarfile.open(Path(__file__).parent / "kept" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "store"


@pytest.mark.parametrize("name", ["plain", "parts"])
def test_a_kept_store_gives_its_results_and_a_report(name, tmp_path):
    store = unpacked(name, tmp_path)
    then = list(csv.DictReader((store / "results.csv").read_text().splitlines()))
    now = csv.DictReader(dgsweep("results", store).stdout.splitlines())
    assert [{column: row[column] for column in then[0]} for row in now] == then
    assert "methods by target" in dgsweep("report", store, "--format", "html").stdout


def test_a_kept_model_predicts_as_it_did(tmp_path):
    store = unpacked("parts", tmp_path)
    then = json.loads((store / "model.json").read_text())
    found = api.load(store / "model").probabilities(list(then))
    np.testing.assert_allclose(found, list(then.values()), atol=1e-5)
