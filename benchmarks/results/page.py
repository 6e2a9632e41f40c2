"""The generated blocks of docs/results.md.

On the page, the comment `<!-- NAME -->` stands above the block that the function NAME writes, and
the block ends at the next blank line. The text between the blocks is written by hand.
"""

import re
import shlex
from dataclasses import replace
from statistics import fmean

from benchmarks.common import markdown_table
from benchmarks.results.recorded import by_method, rows
from benchmarks.results.runs import CLAIMS, GAPS, RUNS, SCORES
from dgsweep.analysis.papers.claims import CLAIMS as PAPERS_CLAIMS
from dgsweep.analysis.papers.tables import published

_AMAZON = ["books", "dvd", "electronics", "kitchen"]
_WIDTH = 100
# For each claim, the run with the most seeds among those that test it.
_TESTED_BY = {
    **dict.fromkeys(["S1", "S2", "S3", "S4", "S5", "S7"], "sda-cnn"),
    "S8": "sda",
    "S9": "sda-alstm",
    **dict.fromkeys(["C1", "C5"], "causal-seeds"),
    "C2": "causal-diverse-seeds",
    "C3": "causal-unseen",
    **dict.fromkeys(["C4", "C6"], "causal"),
}


def models(results):
    lines = []
    for label, four, ten, key, method in (
        ("`tfidf` on 40 tokens", "floor", None, SCORES, "40 tokens"),
        ("`cnn` on 40 tokens", "best", "best-unseen", "targets-2-source", "erm"),
        ("word-level recipe on 40 tokens", "best", "best-unseen", SCORES, "erm"),
        ("two-layer BERT", "causal-seeds", "causal-unseen", SCORES, "erm"),
        ("`tfidf` on whole texts", "floor", None, SCORES, "tfidf"),
        ("MiniLM-L6", "recipe-minilm", "recipe-minilm-unseen", SCORES, "erm"),
        ("MiniLM-L6, encoder recipe", "recipe-minilm", "recipe-minilm-unseen", SCORES, "recipe"),
    ):
        row = by_method(results[four], key)[method]
        further = by_method(results[ten], key)[method]["mean"] if ten else ""
        lines.append([label, *(row[target].figure for target in _AMAZON), row["mean"], further])
    return markdown_table(["Model", *_AMAZON, "Mean", "Ten further categories"], lines)


def sequential(results):
    scores = {
        "cnn": by_method(results["sda-cnn"], SCORES),
        "lstm": by_method(results["sda"], "targets-2-source"),
        "alstm": by_method(results["sda"], "targets-3-source")
        | by_method(results["sda-alstm"], SCORES),
        "te": by_method(results["sda"], "targets-4-source"),
    }
    lines = [
        [f"`{method}`"]
        + [
            replace(of[method]["mean"], published=_sda_mean(method, architecture))
            for architecture, of in scores.items()
        ]
        for method in scores["cnn"]
        if method != "last-only"
    ]
    return markdown_table(["Method", *(f"`{name}`" for name in scores)], lines)


def sequential_gaps(results):
    columns = ["gap", "95% interval", "verdict"]
    lines = [
        [f"`{row['method']}` − `{row['baseline']}` on `{architecture}`", *map(row.get, columns)]
        for architecture, name in (("cnn", "sda-cnn"), ("alstm", "sda-alstm"))
        for row in rows(results[name], GAPS)
    ]
    return markdown_table(["Comparison", *map(str.capitalize, columns)], lines)


def strengths(results):
    scores = {
        float(row["settings"].removeprefix("strength ")): row["mean"]
        for row in rows(results["ewc-strength"], "search")
    }
    header = ["`strength`", *(f"{strength:,.0f}" for strength in sorted(scores))]
    return markdown_table(header, [["Accuracy on the sources", *map(scores.get, sorted(scores))]])


def orderings(results):
    methods = ["init", "ewc", "imm-mean", "imm-mode", "hat"]
    lines = [
        [row["ordering"], *map(row.get, methods)]
        for row in rows(results["sda-cnn"], "policies-1-source")
    ]
    return markdown_table(["Ordering", *(f"`{method}`" for method in methods)], lines)


def ensembles(results):
    found = {(row["method"], row["over"]): row for row in rows(results["sda-cnn"], "ensembles")}
    lines = [
        [f"`{method}`", found[method, "seeds"]["gain"], row["gain"], row["95% interval"]]
        for (method, over), row in found.items()
        if over == "orderings" and method != "last-only"
    ]
    return markdown_table(
        ["Method", "Gain over seeds", "Gain over orderings", "Its 95% interval"], lines
    )


def adaptation(results):
    scores = by_method(results["sda-baselines"], SCORES)
    lines = [
        [f"`{method}`", scores[method]["mean"], scores[row["baseline"]]["mean"], row["gap"]]
        for method, row in by_method(results["sda-baselines"], GAPS).items()
    ]
    return markdown_table(["Method", "Accuracy", "Its control", "Gap"], lines)


def sda_table_2(results):
    # Of the runs that have a row, the later has more seeds.
    found = {}
    for name in ("sda-baselines", "sda", "sda-cnn"):
        table = by_method(results[name], "sda-II")
        found |= {method: row for method, row in table.items() if row["books"].count}
    lines = [[method, *map(row.get, _AMAZON)] for method, row in found.items()]
    return markdown_table(["Method", *_AMAZON], lines)


def causal(results):
    lines = []
    for label, name, column, table, target in (
        ("two-layer BERT, `amazon`", "causal-seeds", "mean", "1", "average"),
        ("two-layer BERT, `diverse`", "causal-diverse-seeds", "mean", "2", "average"),
        ("two-layer BERT, ten further categories", "causal-unseen", "mean", None, None),
        ("BERT-base for two epochs, kitchen", "causal-base", "kitchen", "1", "kitchen"),
    ):
        scores, [gap] = by_method(results[name], SCORES), rows(results[name], GAPS)
        cells = [
            replace(scores[method][column], published=_causal_value(table, method, target))
            for method in ("erm", "causal")
        ]
        lines.append([label, *cells, gap["gap"], gap["95% interval"], gap["verdict"]])
    return markdown_table(
        ["Encoder and targets", "`erm`", "`causal`", "Gap", "95% interval", "Verdict"], lines
    )


def generalisation(results):
    suites = {
        "1": by_method(results["causal"], SCORES),
        "2": by_method(results["causal-diverse"], SCORES),
    }
    lines = [
        [f"`{method}`"]
        + [
            replace(scores[method]["mean"], published=_causal_value(table, method, "average"))
            if method in scores
            else ""
            for table, scores in suites.items()
        ]
        for method in suites["1"]
        if method != "causal w/o both"
    ]
    return markdown_table(["Method", "`amazon`", "`diverse`"], lines)


def language_model(results):
    scores = by_method(results["llm"], SCORES)
    return markdown_table(
        ["Target", *scores], [["books", *(row["books"] for row in scores.values())]]
    )


def word_recipes(results):
    lines = [
        [
            row["method"].removeprefix("erm on "),
            re.sub(r"architecture\.|train\.|as given", "", row["settings"]).lower(),
            row["mean"],
        ]
        for row in rows(results["recipe-words"], "search")
    ]
    return _text_table(["Candidate", "Searched settings", "Accuracy on left-out sources"], lines)


def encoder_recipes(results):
    run = results["recipe-small-bert"]
    search = {(row["method"], row["settings"]): row["mean"] for row in rows(run, "search")}
    lines = [
        [method, *(search[method, f"train.lr {lr}"] for lr in (1e-4, 3e-4)), row["mean"]]
        for method, row in by_method(run, SCORES).items()
    ]
    return markdown_table(
        ["Candidate", "Sources, `lr` 1e-4", "Sources, `lr` 3e-4", "Targets"], lines
    )


def claims(results):
    columns, lines = ["verdict", "contrast", "effect", "95% interval"], []
    for code, (statement, _) in PAPERS_CLAIMS.items():
        claim = f"{code}. {statement}"
        if name := _TESTED_BY.get(code):
            [row] = (row for row in rows(results[name], CLAIMS) if row["claim"] == claim)
            lines.append([claim, *map(row.get, columns), f"`{name}`"])
        else:
            lines.append([claim, "not tested", "", "", "", ""])
    return _text_table(["Claim", *map(str.capitalize, columns), "Run"], lines)


def commands(results):
    lines = []
    for name in RUNS:
        sweep, *settings = results[name]["command"]
        lines += [f"# {name} ({results[name]['hardware']})", f"dgsweep run {sweep}"]
        for option in (f" --set {shlex.quote(setting)}" for setting in settings):
            if len(lines[-1] + option) > _WIDTH:
                lines[-1] += " \\"
                lines.append(" ")
            lines[-1] += option
    return "\n".join(["```sh", *lines, "```"])


BLOCKS = {
    block.__name__: block
    for block in (
        models, sequential, sequential_gaps, strengths, orderings, ensembles, adaptation,
        sda_table_2, causal, generalisation, language_model, word_recipes, encoder_recipes, claims,
        commands,
    )
}  # fmt: skip


def refreshed(page, results):
    """The page with every generated block written again from the results."""
    return re.sub(
        r"<!-- (\w+) -->\n(?:.+\n)*",
        lambda found: f"<!-- {found[1]} -->\n{BLOCKS[found[1]](results)}\n",
        page,
    )


def _text_table(header, lines):
    """A table that is mostly words, and so is aligned on the left."""
    return markdown_table(header, lines).replace("---:", "---")


def _sda_mean(method, architecture):
    """The SDA paper's mean over the targets, and over the orderings or single sources."""
    name = {"combined": "comb"}.get(method, method)
    return fmean(
        float(number.accuracy)
        for (paper, _), numbers in published().items()
        for number in numbers
        if (paper, number.method.lower(), number.architecture.lower())
        == ("sda", name, architecture)
        # The paper repeats each sequential method's best ordering in its summary tables.
        and (number.ordering or name == "comb")
    )


def _causal_value(table, method, target):
    """The causal paper's accuracy, or None if that table has none."""
    numbers = published().get(("causal", table), [])
    values = {(number.method.lower(), number.target): float(number.accuracy) for number in numbers}
    return values.get((method, target))
