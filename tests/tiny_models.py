"""Randomly initialised Hugging Face models, small enough to make in a test."""

import string

import torch
import transformers

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
CONFIGS = {
    "bert": SIZES,
    "roberta": SIZES,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    # These take the general path.
    "electra": SIZES | {"embedding_size": 8},
    "deberta-v2": SIZES,
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2},
}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase] + ["good", "bad", "the"]


def save_model(folder, kind, tokenizer=True, loader=transformers.AutoModel, **changes):
    limit = {} if kind == "t5" else {"max_position_embeddings": 66, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(VOCABULARY), **CONFIGS[kind], **limit | changes
    )
    torch.manual_seed(0)
    loader.from_config(config).save_pretrained(folder)
    if tokenizer:
        vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)
