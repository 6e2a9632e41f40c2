"""Answers from an OpenAI-compatible endpoint."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any

import openai

from dgsweep_trainers.direct.prompts import without_reasoning
from dgsweep_trainers.direct.settings import KEY_VARIABLE, LLM
from dgsweep_trainers.redaction import masked

_CAP, _OLDER_CAP = "max_completion_tokens", "max_tokens"
_REFUSALS = (openai.BadRequestError, openai.UnprocessableEntityError)
# A refusal of one text counts as no answer. Any other refusal would recur for every text.
_ABOUT_THE_TEXT = re.compile(
    r"content.(filter|policy)|context.length|invalid.prompt", re.IGNORECASE
)


def endpoint_answers(method: LLM, prompts: dict[str, str]) -> Iterator[dict[str, str]]:
    """Yields the answers as they arrive, each under the key of its prompt.

    The client retries time-outs, 429s and server errors. Once a request has failed for good, no
    more are sent, and the answers to those under way are still yielded.
    """
    # A local server wants no key, and the client insists on one.
    key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
    client = openai.OpenAI(
        base_url=method.url, api_key=key, timeout=method.timeout, max_retries=method.retries
    )
    chat = _Chat(client, method)
    waiting, errors = iter(prompts.items()), list[BaseException]()
    replies: SimpleQueue[dict[str, str] | BaseException] = SimpleQueue()

    def ask(name: str, prompt: str) -> dict[str, str]:
        return {name: masked(chat.answer(prompt))}

    # Unlike an executor's, these threads do not keep Ctrl-C waiting for their retries.
    with client, ThreadPool(method.concurrency) as pool:
        under_way = 0
        while True:
            for item in itertools.islice(waiting, 0 if errors else method.concurrency - under_way):
                pool.apply_async(ask, item, callback=replies.put, error_callback=replies.put)
                under_way += 1
            if not under_way:
                break
            reply, under_way = replies.get(), under_way - 1
            if isinstance(reply, BaseException):
                errors.append(reply)
            else:
                yield reply
    if errors:
        reason = masked(f"{type(errors[0]).__name__}: {errors[0]}")
        raise ConnectionError(
            f"{method.url} failed ({reason[:300]}); the answers so far are kept for the next run"
        )


class _Chat:
    def __init__(self, client: openai.OpenAI, method: LLM) -> None:
        self._client, self._method, self._cap_name = client, method, _CAP

    def answer(self, prompt: str) -> str:
        for _ in range(1 + self._method.retries):
            if (reply := self._reply(prompt)) is None:
                return ""
            try:
                choice = json.loads(reply)["choices"][0]
                text = choice["message"]["content"] or ""
                if not isinstance(text, str):
                    text = " ".join(part.get("text", "") for part in text)
            except (ValueError, LookupError, TypeError, AttributeError):
                # A proxy's error page must not be kept as the model's answer.
                continue
            if choice.get("finish_reason") == "length" and not without_reasoning(text).strip():
                raise ValueError(
                    "the model ran out of tokens before it answered; raise `answer_tokens`"
                )
            return text
        raise ValueError("its replies are not chat completions")

    def _reply(self, prompt: str) -> bytes | None:
        """Sends the prompt. If it is refused, tries the older name of the limit on tokens.

        An endpoint that knows only that name need not say so when it refuses.
        """
        cap_name = self._cap_name
        try:
            return self._send(prompt, cap_name)
        except _REFUSALS as error:
            if cap_name == _OLDER_CAP or self._method.answer_tokens is None:
                raise
            refusal = error
        try:
            reply = self._send(prompt, _OLDER_CAP)
        except _REFUSALS:
            if _CAP in refusal.response.text:
                raise
            raise refusal from None
        self._cap_name = _OLDER_CAP
        return reply

    def _send(self, prompt: str, cap_name: str) -> bytes | None:
        """Returns the body of the reply, or None if the endpoint refuses this particular text."""
        method = self._method
        options: dict[str, Any] = {"temperature": method.temperature}
        options[cap_name] = method.answer_tokens
        try:
            return self._client.chat.completions.with_raw_response.create(
                model=method.model,
                messages=[{"role": "user", "content": prompt}],
                **{name: value for name, value in options.items() if value is not None},
            ).content
        except openai.BadRequestError as error:
            if _ABOUT_THE_TEXT.search(error.response.text):
                return None
            raise
