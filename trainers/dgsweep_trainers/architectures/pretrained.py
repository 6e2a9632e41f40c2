"""Loading Hugging Face encoders."""

from typing import Any

import torch
import transformers

from dgsweep_trainers.architectures.settings import Encoder


def is_text_encoder(config: Any) -> bool:
    """A decoder's first token sees nothing of the text, so it would train to chance."""
    if getattr(config, "is_decoder", False):
        return False
    is_remote = not type(config).__module__.startswith("transformers.")
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    whole_encoder = is_masked and not config.is_encoder_decoder
    return (
        is_remote or whole_encoder or type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    )


def positions(model: Any) -> int | None:
    """The most tokens that the model has positions for, if it has a limit."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    # RoBERTa numbers its positions from after the padding index.
    padding = getattr(table, "padding_idx", None)
    limit = getattr(model.config, "max_position_embeddings", None)
    return limit - padding - 1 if limit and padding is not None else limit


def load_model(chosen: Encoder) -> Any:
    """The pretrained encoder alone, with the dropout that the settings ask for."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source: dict[str, Any] = {
        "revision": chosen.revision,
        "trust_remote_code": chosen.trust_remote_code,
    }
    config = transformers.AutoConfig.from_pretrained(chosen.model, **source)
    for key, value in config.to_dict().items():
        if "dropout" in key and isinstance(value, float | int):
            asked = chosen.attention_dropout if "attention" in key else None
            if (rate := chosen.dropout if asked is None else asked) is not None:
                setattr(config, key, rate)
    # For T5 and its like, this loads the encoder half.
    has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    loader = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
    model, report = loader.from_pretrained(
        chosen.model,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        # By default, transformers fetches compiled kernels from the hub and runs them.
        use_kernels=False,
        **source,
    )
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"{chosen.model} has no weights for {sorted(missing)[0]}")
    return model
