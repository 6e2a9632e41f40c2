"""An encoder with a linear head, as the stock classifier that transformers.pipeline loads."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import nn

# Small enough for tanh to be linear, to six digits, on any likely logit.
_SCALE = 2.0**-12
_TOLERANCE = 1e-3


@torch.no_grad()
def stock_classifier(encoder: Any, head: nn.Linear, labels: Sequence[str]) -> Any | None:
    """Returns a stock classifier that computes the head on the first token, or None if none can.

    Most stock classifiers put one more layer before their head, with tanh, ReLU or GELU. For each
    of those f(x) − f(−x) is proportional to a small x, so that layer can pass the logits through.
    """
    config = type(encoder.config).from_dict(encoder.config.to_dict())
    config.id2label = dict(enumerate(labels))
    config.label2id = {name: number for number, name in enumerate(labels)}
    config.problem_type = "single_label_classification"
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return None
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    own = {name: value for name, value in encoder.state_dict().items() if "pooler" not in name}
    if model.base_model.load_state_dict(own, strict=False).unexpected_keys:
        return None
    shared = {f"{model.base_model_prefix}.{name}" for name in own}
    layers = [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and f"{name}.weight" not in shared
    ]
    tokens = torch.arange(5, 21).view(2, -1)
    wanted = head(encoder(input_ids=tokens)[0][:, 0])
    for slope in (2, 1):
        if _copy_head(head, layers, slope) and torch.allclose(
            model(input_ids=tokens).logits, wanted, atol=_TOLERANCE
        ):
            return model
    return None


def _copy_head(head: nn.Linear, layers: list[nn.Linear], slope: int) -> bool:
    classes = head.out_features
    if len(layers) not in (1, 2) or any(layer.bias is None for layer in layers):
        return False
    if len(layers) == 1:
        layers[0].load_state_dict(head.state_dict())
        return True
    first, last = layers
    if first.out_features < 2 * classes or first.in_features != head.in_features:
        return False
    for parameter in (*first.parameters(), *last.parameters()):
        parameter.zero_()
    first.weight[: 2 * classes] = torch.cat([head.weight, -head.weight]) * _SCALE
    first.bias[: 2 * classes] = torch.cat([head.bias, -head.bias]) * _SCALE
    unit = torch.eye(classes) / (slope * _SCALE)
    last.weight[:, : 2 * classes] = torch.cat([unit, -unit], dim=1)
    return True
