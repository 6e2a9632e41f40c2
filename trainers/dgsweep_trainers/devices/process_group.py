"""Workers that train one model together. Each holds all the weights and sees the whole batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from dgsweep_trainers.devices.torch_private import foreach_div_
from dgsweep_trainers.examples import Texts


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    def shared_pass(self, encode: Callable[[Texts], Tensor], texts: Texts) -> Tensor:
        """Has each worker `encode` a share of the texts, longest first, and gathers the results.

        Every worker then computes the same loss. The gradient of its own share is multiplied by the
        number of workers, so that `average` is right for the encoder and for the layers after it.
        """
        order = np.argsort(-texts.lengths, kind="stable")
        is_split = 1 < self.size <= len(order)
        rows = order[self.rank :: self.size] if is_split else order
        encoded = encode(texts[rows])
        places = torch.from_numpy(rows).to(encoded.device, non_blocking=True)
        own = encoded.new_zeros(len(order), encoded.shape[1]).index_copy(0, places, encoded)
        if not is_split:
            return own
        whole = own.detach().clone()
        dist.all_reduce(whole)
        return whole + (own - own.detach()) * self.size

    def average(self, tensors: list[Tensor]) -> None:
        if self.size > 1:
            for request in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                request.wait()
            foreach_div_(tensors, self.size)


SINGLE_PROCESS = ProcessGroup()
