"""Loading Hugging Face encoders."""

from typing import Any

import torch
import transformers

from dgsweep_trainers.architectures.settings import Encoder
from dgsweep_trainers.model_files import model_folder


def is_text_encoder(model: Any) -> bool:
    """Returns whether the model gives a state per token, of which the first depends on the last.

    A decoder's first token sees nothing of the text, so it would train to chance.
    """
    tokens = torch.tensor([[5, 6, 7], [5, 6, 8]])
    try:
        with torch.no_grad():
            states = model.eval()(input_ids=tokens, attention_mask=torch.ones_like(tokens))[0]
    except (TypeError, ValueError, AttributeError):
        return False
    return states.dim() == 3 and not torch.allclose(states[0, 0], states[1, 0], atol=1e-6)


def positions(model: Any) -> int | None:
    """Returns the most tokens that the model has positions for, or None if it has no limit."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    # RoBERTa numbers its positions from after the padding index.
    padding = getattr(table, "padding_idx", None)
    limit = getattr(model.config, "max_position_embeddings", None)
    if not limit or limit < 0:
        return None
    return limit if padding is None else limit - padding - 1


def load_model(chosen: Encoder) -> Any:
    """Loads the pretrained encoder alone, with the dropout that the settings ask for."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder, trust = model_folder(chosen.model, chosen.revision), chosen.trust_remote_code
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
    rates = {key: value for key, value in config.to_dict().items() if "dropout" in key}
    if chosen.attention_dropout is not None and not any("attention" in key for key in rates):
        raise ValueError("it has no attention dropout of its own; set `dropout` instead")
    for key, value in rates.items():
        if isinstance(value, float | int):
            asked = chosen.attention_dropout if "attention" in key else None
            if (rate := chosen.dropout if asked is None else asked) is not None:
                setattr(config, key, rate)
    # For T5 and its like, this loads the encoder half.
    has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    loader = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
    model, report = loader.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        # By default, transformers fetches compiled kernels from the hub and runs them.
        use_kernels=False,
        trust_remote_code=trust,
    )
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"{chosen.model} has no weights for {sorted(missing)[0]}")
    # Such as relative positions, which transformers 5 drops without a word.
    unused = [key for key in report["unexpected_keys"] if ".attention." in key]
    if unused := [key for key in unused if "encoder." in key and "decoder" not in key]:
        raise ValueError(f"this version of transformers would ignore {sorted(unused)[0]}")
    return model
