"""Makes every Train worker sleep through its stacks instead of training them."""

import os
import time

import numpy as np


def install():
    """Ray runs this in each of its processes."""
    from dgsweep.execution import worker

    worker._train = _sleep


def _sleep(order, shared, store, process_group, slot):
    from dgsweep.execution.messages import StackReport
    from dgsweep.store.record import Record

    stack, started = order.stack, time.time()
    # As in `sda`: a Transformer's stage takes three times a CNN's, and early stopping varies it.
    luck = 0.7 + 0.6 * int(stack.keys[0][:4], 16) / 2**16
    time.sleep(float(os.environ["SLEEP_SECONDS"]) * luck * stack.stages[0].cost / 4.8e8)
    metadata = {"stack": stack.keys, "busy": [started, time.time()], "worker": os.getpid()}
    metadata["parents"] = [stage.parent.key for stage in stack.stages if stage.parent]
    metadata["gpus"] = os.environ["CUDA_VISIBLE_DEVICES"]
    for key in stack.keys:
        if key in stack.keep_weights:
            store.weights.write(key, b"none")
        store.write_record(key, Record(metadata, np.zeros(1), {}))
    return StackReport(tuple(stack.keys), seconds=time.time() - started)
