"""How the two baselines run the plain twins' mathematics."""

import time
from collections import Counter
from contextlib import contextmanager

import torch

from tests.reference.sequential import Engine


class Plain(Engine):
    """Eager float32 with default AdamW, timed by phase."""

    def __init__(self, device):
        self.device, self.seconds, self.current = device, Counter(), None
        if device.type == "cuda":
            self.evaluation_batch = 320

    def now(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    @contextmanager
    def phase(self, name):
        self.current, started = name, self.now()
        yield
        self.seconds[name] += self.now() - started


class Flags(Plain):
    """bfloat16 autocast and fused AdamW, with torch.compile on the parts that `compiled` names.

    The parts are "penalty", "steps" (the network and the penalty as one), "fisher" and "scoring".
    Shapes are static, which is fastest, so an odd last batch runs eagerly.
    """

    fused = True

    def __init__(self, device, compiled, batch_size):
        super().__init__(device)
        self._compiled, self._batch_size = compiled, batch_size
        self._autocast = Autocast()

    def objective(self, network, data, gates=None, anchor=None, stiffness=None):
        usual = self._batch_size if self.current == "steps" else 1
        if self.current in self._compiled and len(data) == usual:
            return _objective(self._autocast, network, data, gates, anchor, stiffness)
        return super().objective(network, data, gates, anchor, stiffness)

    def penalty(self, parameters, anchor, stiffness):
        function = _penalty if "penalty" in self._compiled else Engine.penalty
        return function(self._autocast, parameters, anchor, stiffness)

    def logits(self, network, data, gates=None):
        is_scoring = not torch.is_grad_enabled() and len(data) == self.evaluation_batch
        function = _logits if is_scoring and "scoring" in self._compiled else Autocast.logits
        return function(self._autocast, network, data, gates)


class Autocast(Engine):
    def logits(self, network, data, gates=None):
        with torch.autocast(data.tokens.device.type, torch.bfloat16):
            return network(data.tokens, data.lengths, gates).float()


# A worker meets every architecture and method.
torch._dynamo.config.recompile_limit = 256
_objective, _penalty, _logits = (
    torch.compile(function, dynamic=False)
    for function in (Engine.objective, Engine.penalty, Autocast.logits)
)
