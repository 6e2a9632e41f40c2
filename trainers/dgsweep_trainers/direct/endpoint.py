"""Answers from an OpenAI-compatible endpoint."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import openai

from dgsweep_trainers.direct.settings import KEY_VARIABLE, LLM

_SHORTEST_KEY = 12


def endpoint_answers(method: LLM, prompts: dict[str, str]) -> Iterator[dict[str, str]]:
    """The client retries time-outs, 429s and server errors. Once a request has failed for good,
    no more are sent, and those under way are still heard out."""
    # A local server wants no key, and the client insists on one.
    key = _key() or "none"
    client = openai.OpenAI(
        base_url=method.url, api_key=key, timeout=method.timeout, max_retries=method.retries
    )
    waiting, errors = iter(prompts.items()), list[BaseException]()
    sent: dict[Future[str], str] = {}
    with client, ThreadPoolExecutor(method.concurrency) as pool:
        while True:
            for name, prompt in itertools.islice(
                waiting, 0 if errors else method.concurrency - len(sent)
            ):
                sent[pool.submit(_answer, client, method, prompt)] = name
            if not sent:
                break
            for future in wait(sent, return_when=FIRST_COMPLETED).done:
                name = sent.pop(future)
                if error := future.exception():
                    errors.append(error)
                else:
                    yield {name: _without_key(future.result())}
    if errors:
        reason = _without_key(f"{type(errors[0]).__name__}: {errors[0]}")
        raise ConnectionError(
            f"{method.url} failed ({reason[:300]}); the answers so far are kept for the next run"
        )


def _answer(client: openai.OpenAI, method: LLM, prompt: str) -> str:
    options: dict[str, Any] = {
        "temperature": method.temperature,
        "max_completion_tokens": method.answer_tokens,
    }
    for _ in range(1 + method.retries):
        response = client.chat.completions.with_raw_response.create(
            model=method.model,
            messages=[{"role": "user", "content": prompt}],
            **{name: value for name, value in options.items() if value is not None},
        )
        # A proxy's error page is not the model's word, and must not be kept as its answer.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            content = json.loads(response.content)["choices"][0]["message"]["content"]
            return content if isinstance(content, str) else ""
    raise ValueError("its replies are not chat completions")


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _without_key(text: str) -> str:
    """A server may quote the key. A short one is a placeholder, and may be part of a label."""
    return text.replace(_key(), "***") if len(_key()) >= _SHORTEST_KEY else text
