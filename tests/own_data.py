"""A user's three-class data, and ways to save it."""

import csv
import io
import random

import yaml

from dgsweep.sweeps.sweep import load_sweep

HEADER = ["id", "product", "review", "sentiment"]
CUES = {"bad": "awful broken poor", "fine": "okay average plain", "good": "great lovely superb"}
# Cells that a careless reader loses, splits or joins.
AWKWARD = [
    "NA",
    "null",
    'a 5" screen, and "quotes"',
    '"opens with a quote',
    "two\nlines; with\ttabs",
    "café crème – it’s très naïve",
]


def rows(domains=("books", "toys", "tools"), each=60):
    draws, found = random.Random(0), []
    for domain in domains:
        for index in range(each):
            label = list(CUES)[index % 3]
            words = [*draws.choices(CUES[label].split(), k=2), f"{domain[:3]}{index}x"]
            text = f"this is {words[0]} and the {words[2]} was {words[1]}"
            found.append([str(len(found)), domain, text, label])
    for row, text in zip(found[7::9], AWKWARD, strict=False):
        row[2] = text
    return found


def delimited(table, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(table)
    return text.getvalue()


def save(path, table=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(delimited([HEADER, *rows()] if table is None else table, **options).encode())
    return path


def sweep_of(path, **data):
    return load_sweep({"data": {"path": path} | data})


def dataset_of(path, **data):
    return sweep_of(path, **data).inputs().dataset


def own_sweep(folder, data=None, **values):
    """A quick sweep file over reviews.csv, which is made if it is not there."""
    if not (folder / "reviews.csv").exists():
        save(folder / "reviews.csv")
    quick = {
        "data": {"path": "reviews.csv"} | (data or {}),
        "architectures": [{"name": "cnn", "filters": 4}],
        "vectors": "random-10",
        "targets": ["toys"],
        "orderings": {"sample": 1},
        "seeds": 1,
        "train": {"epochs": 3, "lr": 0.03},
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(quick | values))
    return folder / "sweep.yaml"
