"""Keeps keys out of what is stored and shown. A library or a server may quote one."""

import os
from collections.abc import Mapping

# The environment variables that hold keys.
SECRETS = (
    "HF_TOKEN",
    "WANDB_API_KEY",
    "OPENAI_API_KEY",
    "RAY_AUTH_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
)
_SHORTEST_KEY, _SHORTEST_PLAIN_KEY = 5, 12


def masked(text: str, variables: Mapping[str, str] = os.environ) -> str:
    """Returns the text with every key from the environment replaced by asterisks."""
    keys = (variables.get(name, "").strip() for name in SECRETS)
    # The longest go first, because one key may hold another.
    for key in sorted(keys, key=len, reverse=True):
        if not _is_placeholder(key):
            text = text.replace(key, "***")
    return text


def _is_placeholder(key: str) -> bool:
    """Returns whether the key is too plain to mask, as a local server's x or ollama is."""
    is_plain = key.isalpha() or key.isdecimal()
    return len(key) < (_SHORTEST_PLAIN_KEY if is_plain else _SHORTEST_KEY)
