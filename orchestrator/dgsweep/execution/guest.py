"""Leaves a process that belongs to a script or a notebook as it was found."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from dgsweep.execution.threads import limit_thread_pools
from dgsweep_trainers.devices.process import borrowed


@contextmanager
def keeping_environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Sets these variables for the block, and then restores the whole environment."""
    before = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def keeping_settings() -> Iterator[None]:
    """Restores the allocator's settings, the environment, and how much libraries print."""
    with borrowed(), keeping_environment({}), ExitStack() as undo:
        limit_thread_pools()
        import pooch
        from huggingface_hub import utils as hub
        from transformers import logging

        undo.callback(pooch.get_logger().setLevel, pooch.get_logger().level)
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        # The switch of transformers also turns the hub's bars on, so theirs is undone after it.
        if hub.are_progress_bars_disabled():
            undo.callback(hub.disable_progress_bars)
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
        yield


@contextmanager
def keeping_torch(computes: bool) -> Iterator[None]:
    """Restores torch's threads, its random generators, and whether the CPU flushes denormals."""
    if not computes and "torch" not in sys.modules:
        yield
        return
    import torch

    threads, flushes = torch.get_num_threads(), sys.float_info.min / 2 == 0
    has_gpu = computes and torch.cuda.is_available()
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if has_gpu else []):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushes)
