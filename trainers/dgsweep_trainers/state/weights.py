"""One model's tensors by name. A word table is stored as its rows and their word ids."""

import torch
from torch import Tensor

Weights = dict[str, Tensor]

WORD_ROWS = "backbone.table.rows"
WORD_IDS = "backbone.table.ids"


def prefixed(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}/{name}": value for name, value in weights.items()}


def section(prefix: str, weights: Weights) -> Weights:
    """Returns the tensors under this prefix, without it. It is the inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in weights.items() if name.startswith(start)}


def add(first: Weights, second: Weights) -> Weights:
    """Returns the sum by name, in which a missing tensor or word row counts as zero."""
    shared = [name for name in first if name in second and name not in (WORD_ROWS, WORD_IDS)]
    total = second | first | {name: first[name] + second[name] for name in shared}
    if WORD_IDS in first and WORD_IDS in second:
        ids, slots = torch.cat([first[WORD_IDS], second[WORD_IDS]]).unique(return_inverse=True)
        rows = torch.cat([first[WORD_ROWS], second[WORD_ROWS]])
        total[WORD_IDS] = ids
        total[WORD_ROWS] = rows.new_zeros(len(ids), rows.shape[1]).index_add_(0, slots, rows)
    return total


def copy_rows(into: Tensor, wanted_ids: Tensor, weights: Weights) -> Tensor:
    """Copies into `into`, which has a row for each sorted id, the rows that `weights` has."""
    ids = weights[WORD_IDS]
    [shared] = torch.isin(ids, wanted_ids).nonzero(as_tuple=True)
    into[torch.searchsorted(wanted_ids, ids[shared])] = weights[WORD_ROWS].to(into)[shared]
    return into
