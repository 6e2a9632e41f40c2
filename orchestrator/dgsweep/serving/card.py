"""The model card."""

import json
from importlib.metadata import version
from pathlib import Path

from dgsweep.analysis.selected_runs import Arm
from dgsweep.analysis.table import Table, header_of
from dgsweep.reports.markdown import escaped, markdown_table
from dgsweep.serving.training import Trained
from dgsweep.serving.winner import Winner
from dgsweep_trainers.plugin_files import plugins_of
from dgsweep_trainers.settings import OWN


def model_card(
    winner: Winner, trained: Trained, is_stock: bool, check: str, changes: list[str]
) -> str:
    manifest, last, dataset = (
        winner.evaluation.selected.manifest,
        trained.last,
        trained.inputs.dataset,
    )
    network = last.recipe.architecture
    reads_more = network.reads == "vectors"
    stages = [", ".join(domains) for domains in dict.fromkeys(s.domains for s in last.chain())]
    setup = manifest.setups[winner.arm.architecture].description if reads_more else ""
    facts = {
        "Classes": ", ".join(dataset.labels),
        "Method": f"{winner.arm.label}, with {json.dumps(trained.method.model_dump())}",
        "Network": f"{network.name}, with {json.dumps(network.keyed())}. {setup}",
        "Data": f"{trained.sweep.suite.describe()}; fingerprint {dataset.fingerprint}",
        "Trained on": f"{trained.training_rows:,} rows of {', then '.join(stages)}",
        "Training": f"{json.dumps(last.recipe.train.model_dump())}, seed {last.seed}",
        "Check": check,
    }
    if network.name == OWN:
        facts["Network"] = f"the method's own. {setup}"
    if not trained.method.takes_steps:
        facts["Training"] = f"class_weights {str(last.recipe.train.class_weights).lower()}"
    if target := next((stage.target for stage in last.chain() if stage.target), None):
        facts["Adapted to"] = f"the text of {target}"
    front = ["---", "pipeline_tag: text-classification"]
    front += ["library_name: transformers", "---"] if is_stock else ["---"]
    plugins = plugins_of(network, trained.method)
    trust = " --trust-code" if plugins or getattr(network, "trust_remote_code", False) else ""
    use = ["```sh", f"dgsweep predict FOLDER texts.csv --to labelled.csv{trust}", "```"]
    if is_stock:
        use += ["", "```python", "from transformers import pipeline", ""]
        use += ['pipeline("text-classification", "FOLDER", truncation=True)("A text")', "```"]
    limits = [
        "The scores are of models that each lacked one domain. This one has no domain left to be"
        " tested on, and as the method was chosen by those scores they are a little optimistic.",
        f"It reads the first {last.recipe.train.max_tokens:,} tokens of a text, and its"
        " probabilities are not calibrated.",
    ]
    if dataset.fingerprint != manifest.fingerprint:
        limits.append(
            "The scores are from other rows than it was trained on: the data has changed."
        )
    if changes:
        limits.append(escaped(f"The scores are of other settings. It has {', '.join(changes)}."))
    if (rule := winner.evaluation.selected.rule).epochs != "none":
        limits.append(
            f"The scores are of epochs chosen by {rule.description}. This model's epoch was chosen"
            " on its validation rows."
        )
    if packages := {Path(name).name: None for plugin in plugins for name, _ in plugin.packages}:
        limits.append(escaped(f"It imports {', '.join(packages)}, which is not in this folder."))
    if not last.recipe.model:
        limits.append("`words.json` lists every word of the data.")
    return "\n".join(
        [
            *front,
            f"\n# Text classifier from the sweep {escaped(manifest.name)}\n",
            f"Exported by dgsweep {version('dgsweep')}.\n",
            *(f"- **{name}:** {escaped(value)}" for name, value in facts.items()),
            "\n## Use\n",
            *use,
            "\n## Results\n",
            markdown_table(_scores(winner)),
            "\n## Limits\n",
            *(f"- {line}" for line in limits),
            "",
        ]
    )


def _scores(winner: Winner) -> Table:
    evaluation, targets = winner.evaluation, winner.evaluation.selected.targets

    def row(arm: Arm) -> list:
        columns = [*([arm.samples[target]] for target in targets), list(arm.samples.values())]
        return [arm.name, arm.architecture, *map(evaluation.score_cell, columns)]

    return Table(
        title="Scores on each domain while it was held out; this model's method is first",
        header=header_of(["method", "architecture"], targets, ["mean"]),
        rows=[row(arm) for arm in (winner.arm, *winner.rivals)],
        notes=[evaluation.describe()],
        text_columns=2,
    )
