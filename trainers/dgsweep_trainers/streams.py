"""Random streams. Each depends only on its name, so methods are paired and stages repeatable."""

import hashlib

import numpy as np


def stream_seed(seed: int, purpose: str, *context: object) -> int:
    name = repr((seed, purpose, *context)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=7).digest())


def stream(seed: int, purpose: str, *context: object) -> np.random.Generator:
    return np.random.default_rng(stream_seed(seed, purpose, *context))
