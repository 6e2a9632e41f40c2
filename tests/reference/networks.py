"""The four word-level architectures in plain torch.nn, with a full embedding table.

They share no code with the trainers. Tests use them as oracles, and benchmarks as the baseline.
"""

import math

import torch
from torch import nn
from torch.nn import functional as F


def gated(x, gates, name):
    return x * gates[name] if name in gates else x


class Network(nn.Module):
    """`gates` are HAT's masks by name. `free` gives, by parameter, how far HAT lets it move."""

    def __init__(self, vectors, width, classes):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(vectors.clone(), freeze=False, padding_idx=0)
        self.head = nn.Linear(width, 1 if classes == 2 else classes)

    def forward(self, tokens, lengths, gates=None):
        gates = gates or {}
        padding = torch.arange(tokens.shape[1], device=tokens.device) >= lengths[:, None]
        features = self.encode(self.embedding(tokens), padding, gates)
        return self.head(gated(features, gates, "features"))

    def loss(self, logits, labels):
        if logits.shape[1] == 1:
            return F.binary_cross_entropy_with_logits(logits[:, 0], labels.to(logits.dtype))
        return F.cross_entropy(logits, labels)

    def probabilities(self, logits):
        if logits.shape[1] == 1:
            return torch.cat([1 - logits.sigmoid(), logits.sigmoid()], dim=1)
        return logits.softmax(dim=1)

    def free(self, used):
        return {"head.weight": 1 - used["features"][None]}

    def copy_from(self, weights):
        """Takes the weights that the trainers export."""
        state = {
            "head.weight": weights["head.weight"][0].T,
            "head.bias": weights["head.bias"][0, 0],
        }
        own = {name.removeprefix("backbone."): value[0] for name, value in weights.items()}
        table = self.embedding.weight.detach().clone()
        table[weights["backbone.table.ids"]] = weights["backbone.table.rows"]
        self.load_state_dict(state | self.translate(own) | {"embedding.weight": table})
        return self


class CNN(Network):
    def __init__(self, vectors, classes, filters=100, dropout=0.5):
        super().__init__(vectors, 3 * filters, classes)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(vectors.shape[1], filters, k) for k in (3, 4, 5)
        )
        self.dropout = nn.Dropout(dropout)
        self.gate_sizes = {"features": 3 * filters}

    def encode(self, x, padding, gates):
        pooled = []
        for convolution in self.convolutions:
            maps = F.relu(convolution(F.pad(x.mT, (0, convolution.kernel_size[0] - 1))))
            pooled.append(maps.masked_fill(padding[:, None], 0).max(dim=2).values)
        return self.dropout(torch.cat(pooled, dim=1))

    def free(self, used):
        free = super().free(used)
        for index, part in enumerate(used["features"].chunk(3)):
            free[f"convolutions.{index}.weight"] = 1 - part[:, None, None]
            free[f"convolutions.{index}.bias"] = 1 - part
        return free

    def translate(self, own):
        state = {}
        for index, kernel in enumerate(own["kernel"].split([3, 4, 5])):
            state[f"convolutions.{index}.weight"] = kernel.permute(1, 2, 0)
            state[f"convolutions.{index}.bias"] = own["bias"][0].chunk(3)[index]
        return state


class LSTM(Network):
    def __init__(self, vectors, classes, hidden=100):
        super().__init__(vectors, hidden, classes)
        self.lstm = nn.LSTM(vectors.shape[1], hidden, batch_first=True)
        # The equations have one bias; nn.LSTM's second would double its learning rate.
        self.lstm.bias_hh_l0.requires_grad_(False).zero_()
        self.gate_sizes = {"features": hidden}

    def states(self, x, gates):
        if not gates:
            return self.lstm(x)[0]
        # Gating the state that is fed back is the same as gating the weights that read it.
        weights = {"weight_hh_l0": self.lstm.weight_hh_l0 * gates["features"]}
        return torch.func.functional_call(self.lstm, weights, x)[0]

    def encode(self, x, padding, gates):
        texts = torch.arange(len(x), device=x.device)
        return self.states(x, gates)[texts, (~padding).sum(1) - 1]

    def free(self, used):
        units = used["features"]
        return super().free(used) | {
            "lstm.weight_ih_l0": (1 - units).repeat(4)[:, None],
            "lstm.bias_ih_l0": (1 - units).repeat(4),
            "lstm.weight_hh_l0": (1 - torch.minimum(units[:, None], units[None])).repeat(4, 1),
        }

    def translate(self, own):
        return {
            "lstm.weight_ih_l0": own["projection"],
            "lstm.weight_hh_l0": own["recurrent"],
            "lstm.bias_ih_l0": own["bias"][0],
            "lstm.bias_hh_l0": self.lstm.bias_hh_l0,
        }


class AttentionLSTM(LSTM):
    def __init__(self, vectors, classes, hidden=100, attention=64):
        super().__init__(vectors, classes, hidden)
        self.attend = nn.Linear(hidden, attention)
        self.query = nn.Linear(attention, 1, bias=False)
        self.gate_sizes["attention"] = attention

    def encode(self, x, padding, gates):
        states = self.states(x, gates)
        units = torch.tanh(self.attend(gated(states, gates, "features")))
        scores = self.query(gated(units, gates, "attention"))
        return (scores.masked_fill(padding[..., None], -math.inf).softmax(dim=1) * states).sum(1)

    def free(self, used):
        return super().free(used) | {
            "attend.weight": 1 - torch.minimum(used["attention"][:, None], used["features"][None]),
            "attend.bias": 1 - used["attention"],
            "query.weight": 1 - used["attention"][None],
        }

    def translate(self, own):
        return super().translate(own) | {
            "attend.weight": own["attend.weight"].T,
            "attend.bias": own["attend.bias"][0],
            "query.weight": own["query"][0],
        }


class Transformer(Network):
    def __init__(self, vectors, classes, heads=5, feed_forward=256, dropout=0.1, max_tokens=512):
        width = vectors.shape[1]
        super().__init__(vectors, width, classes)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, feed_forward, dropout, batch_first=True)
            for _ in range(2)
        )
        self.gate_sizes = {"layer0": feed_forward, "layer1": feed_forward, "features": width}
        column = torch.arange(width, dtype=torch.float64)
        angles = torch.arange(max_tokens)[:, None] / 1e4 ** ((column - column % 2) / width)
        waves = torch.where(column % 2 == 1, angles.cos(), angles.sin())
        self.register_buffer("waves", waves.to(vectors.dtype), persistent=False)

    def encode(self, x, padding, gates):
        x = x + self.waves[: x.shape[1]]
        for index, layer in enumerate(self.layers):
            if not gates:
                x = layer(x, src_key_padding_mask=padding)
                continue
            mixed, _ = layer.self_attn(x, x, x, key_padding_mask=padding, need_weights=False)
            x = layer.norm1(x + layer.dropout1(mixed))
            units = layer.dropout(F.relu(layer.linear1(x))) * gates[f"layer{index}"]
            x = layer.norm2(x + layer.dropout2(layer.linear2(units)))
        return x.masked_fill(padding[..., None], 0).sum(1) / (~padding).sum(1, keepdim=True)

    def free(self, used):
        free = super().free(used)
        for index in range(2):
            units = 1 - used[f"layer{index}"]
            free[f"layers.{index}.linear1.weight"] = units[:, None]
            free[f"layers.{index}.linear1.bias"] = units
            free[f"layers.{index}.linear2.weight"] = units[None]
        return free

    def translate(self, own):
        names = {
            "qkv.": "self_attn.in_proj_",
            "merge.": "self_attn.out_proj.",
            "expand.": "linear1.",
            "contract.": "linear2.",
            "attention_norm.": "norm1.",
            "output_norm.": "norm2.",
        }
        state = {}
        for layer in ("layers.0.", "layers.1."):
            for theirs, ours in names.items():
                weight = own[f"{layer}{theirs}weight"]
                state[f"{layer}{ours}weight"] = weight.flatten() if "norm" in ours else weight.T
                state[f"{layer}{ours}bias"] = own[f"{layer}{theirs}bias"].flatten()
        return state


NETWORKS = {"cnn": CNN, "lstm": LSTM, "alstm": AttentionLSTM, "te": Transformer}
