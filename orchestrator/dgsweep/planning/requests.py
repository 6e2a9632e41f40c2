"""How many requests a plan has yet to send to language models' endpoints."""

import importlib.util
from collections.abc import Collection
from functools import cache

from dgsweep.datasets.inputs import Inputs
from dgsweep.errors import InputError
from dgsweep.planning.plan import Plan
from dgsweep.planning.stage_data import Shared, StageData
from dgsweep.store.answers import Answers
from dgsweep.store.store import Store
from dgsweep_trainers.settings import PromptingMethod


def requests_to_send(
    plan: Plan, finished: Collection[str], inputs: Inputs, store: Store
) -> dict[PromptingMethod, int]:
    """Counts the requests of each method's settings, without retries.

    Stages that run at once share no answers, so each one's prompts are counted.
    """
    known = cache(lambda name: Answers(store.answers, name).read().keys())
    counts: dict[PromptingMethod, int] = {}
    for key, stage in plan.stages.items():
        method, recipe = stage.recipe.method, stage.recipe
        if key in finished or not (
            isinstance(method, PromptingMethod) and method.url and inputs.readable
        ):
            continue
        data = StageData(Shared.of(inputs, recipe.tables), recipe)
        texts = data.texts[data.scored_rows(stage)]
        asked = method.prompt_keys(data.labels, data.train(stage), texts, stage.seed)
        new = asked - known(recipe.answers)
        counts[method] = counts.get(method, 0) + len(new)
    return counts


def check_requests(counts: dict[PromptingMethod, int]) -> None:
    if counts and not importlib.util.find_spec("openai"):
        raise InputError("an llm with a `url` needs openai: install dgsweep with its `llm` extra")
    total, limit = sum(counts.values()), min((m.max_requests for m in counts), default=0)
    if total > limit:
        raise InputError(
            f"llm would send {total:,} requests, and its `max_requests` is {limit:,}; raise that,"
            " or use fewer targets, seeds or rows"
        )
