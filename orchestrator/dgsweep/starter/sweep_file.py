"""The sweep file that `dgsweep init` writes: for a user's data, sized to this machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from dgsweep.datasets.own.suite import OwnData
from dgsweep.datasets.own.traits import Traits
from dgsweep.planning.description import reading_notes
from dgsweep.sweeps.own_defaults import (
    TOKENS_PER_WORD,
    TRAINING_SHARE,
    default_model,
    encoder_tokens,
    train_defaults,
)
from dgsweep.sweeps.sweep import Sweep, load_sweep
from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.generalization.settings import ERM

_HEADING = (
    "# `dgsweep plan sweep.yaml` shows what this would train, and `dgsweep run sweep.yaml` trains"
    " it.\n"
)
DEMO_SWEEP = f"""{_HEADING}\
data: demo                # synthetic reviews; or amazon, amazon-unseen, amazon-full, diverse
targets: all              # each domain is left out in turn; or a list, such as [kitchen, books]
architectures: [cnn]      # also lstm, alstm, te, {{name: encoder, model: A_HUGGING_FACE_MODEL}}
methods:
  - combined              # all the source domains at once
  - init                  # one after another
  - {{name: ewc, strength: [10, 1000]}}     # a list is searched
orderings: {{sample: 2}}    # of the source domains; or all
seeds: 3
train: {{epochs: 5}}
"""
_BUDGET_SECONDS = 420
_SEEDS, _MOST_TARGETS, _LEAST_ROWS, _SHORT_TOKENS = 3, 4, 100, 128
# Tokens that MiniLM-L6 trains on in a second. The GPU's figure is a cautious guess.
_RATES = {"bfloat16 core": 3400, "core": 1400, "gpu": 50_000}
# The multilingual model has twice the layers, and a step over its word table costs this much.
_TABLE_TOKENS = 1500
_SCORING_SHARE = 0.25
# The moving average spans about this much of a run, as in docs/recipes.md.
_AVERAGED_SHARE = 1 / 6
_COMMENT_COLUMN = 34


@dataclass(frozen=True)
class _Size:
    max_rows: int
    epochs: int
    max_tokens: int


def starter_sweep(path: str, overrides: Sequence[str], cpus: int) -> tuple[str, list[str]]:
    """The file's text, and notes on how the data was read."""
    sweep = load_sweep({"data": {"name": OwnData.name, "path": path}}, overrides)
    return _text(sweep, path, cpus), reading_notes(sweep.inputs().dataset)


def _text(sweep: Sweep, path: str, cpus: int) -> str:
    suite, traits = sweep.suite, sweep.traits
    assert isinstance(suite, OwnData) and traits
    by_size = sorted(sweep.targets, key=lambda name: -traits.sizes[name])
    targets, rate = sorted(by_size[:_MOST_TARGETS]), _tokens_per_second(cpus)
    usual = train_defaults(traits, Encoder, ERM)
    size = whole = _Size(max(traits.sizes.values()), usual["epochs"], encoder_tokens(traits))

    def seconds(size: _Size) -> float:
        return _tokens(traits, size) * len(targets) * _SEEDS / rate

    while seconds(size) > _BUDGET_SECONDS and (smaller := _smaller(size)) != size:
        size = smaller
    data = {"path": path} | suite.corpus.columns
    data |= suite.model_dump(mode="json", exclude_defaults=True, exclude=set(data))
    lines = [("data:", ""), *((f"  {key}: {_yaml(value)}", "") for key, value in data.items())]
    if "labels" not in data:
        classes = ", ".join(suite.corpus.labels[:8])[:60]
        lines.append(("  # labels: {OLD: NEW}", f"merges or drops classes; found {classes}"))
    if size.max_rows < whole.max_rows:
        minutes = seconds(_Size(whole.max_rows, size.epochs, size.max_tokens)) / 60
        why = f"a sample of each domain; all rows would take about {minutes:,.0f} minutes here"
        lines.append((f"  max_rows: {size.max_rows}", why))
    language = "English" if traits.is_english else "50 languages"
    is_all = len(targets) == len(traits.sizes)
    lines += [
        (
            f"targets: {'all' if is_all else _yaml(targets)}",
            "each domain is held out in turn" if is_all else "held out in turn; or all",
        ),
        ("methods: [tfidf, erm]", "add groupdro, coral, causal, mixup, ewc, ..."),
        ("architectures:", ""),
        (f"  - {{name: encoder, model: {default_model(traits)}}}", f"for {language}"),
        (f"seeds: {_SEEDS}", ""),
        (f"metric: {sweep.metric}", "the classes are imbalanced" if traits.is_imbalanced else ""),
        ("train:", ""),
        (f"  epochs: {size.epochs}", ""),
        (f"  lr: {usual['lr'] * (1 if size == whole else 2):.1e}", ""),
        ("  head_epochs: 1", "first trains the head alone"),
        ("  averaging: ema", "keeps a moving average of the weights"),
        (f"  ema_decay: {_ema_decay(traits, size, usual['batch_size'])}", ""),
        (
            f"  max_tokens: {size.max_tokens}",
            f"{whole.max_tokens} would cover most texts"
            if size.max_tokens < whole.max_tokens
            else "",
        ),
    ]
    minutes = math.ceil(seconds(size) / 60) + 1
    heading = f"{_HEADING}# That takes about {minutes} minutes on this machine.\n"
    return heading + "".join(
        f"{text:<{_COMMENT_COLUMN}}  # {_escaped(comment)}\n" if comment else f"{text}\n"
        for text, comment in lines
    )


def _smaller(size: _Size) -> _Size:
    """Gives up what costs the least accuracy first."""
    if size.max_tokens > _SHORT_TOKENS:
        return _Size(size.max_rows, size.epochs, _SHORT_TOKENS)
    if size.epochs > 2:
        return _Size(size.max_rows, size.epochs - 1, size.max_tokens)
    rows = max(_LEAST_ROWS, int(float(f"{0.85 * size.max_rows:.2g}")))
    return _Size(min(rows, size.max_rows), size.epochs, size.max_tokens)


def _rows(traits: Traits, size: _Size) -> tuple[float, float]:
    """Returns the number of rows that one trial trains on, and the number that it only scores."""
    rows = sum(min(count, size.max_rows) for count in traits.sizes.values())
    trained = TRAINING_SHARE * rows * (1 - 1 / len(traits.sizes))
    return trained, rows - trained


def _ema_decay(traits: Traits, size: _Size, batch_size: int) -> float:
    """Fits the decay to the run, as a fixed one would leave a short run near its first weights."""
    steps = size.epochs * _rows(traits, size)[0] / (batch_size * (len(traits.sizes) - 1))
    return round(1 - min(max(1 / (_AVERAGED_SHARE * steps), 0.001), 0.5), 3)


def _tokens(traits: Traits, size: _Size) -> float:
    """The work of one trial, in tokens of MiniLM-L6 trained on."""
    trained, scored = _rows(traits, size)
    length = min(TOKENS_PER_WORD * traits.mean_words + 10, size.max_tokens)
    if not traits.is_english:
        length = 2 * length + _TABLE_TOKENS / 32
    return length * (trained * size.epochs * 1.1 + _SCORING_SHARE * (trained + 2 * scored))


def _tokens_per_second(cpus: int) -> float:
    from dgsweep_trainers.devices.runtime import Runtime, default_device

    runtime = Runtime.choose(default_device(), "auto")
    if runtime.device.type == "cuda":
        return _RATES["gpu"]
    return cpus * _RATES["core" if runtime.compute_dtype == runtime.dtype else "bfloat16 core"]


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Only double quotes have escapes.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def _yaml(value: Any) -> str:
    """Returns a value as one line of YAML, quoted only where it must be."""
    text = yaml.dump(
        [value], None, _Dumper, default_flow_style=True, allow_unicode=True, width=10**6
    )
    return _escaped(text[1:-2])


def _escaped(text: str) -> str:
    """Spells out what would end a line or act on a terminal. YAML reads Python's escapes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
