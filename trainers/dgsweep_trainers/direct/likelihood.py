"""A local instruction model's probability for each label, as the answer to a prompt."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.direct.settings import LLM
from dgsweep_trainers.examples import Texts, starts_of
from dgsweep_trainers.model_files import model_folder

_BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}


class LabelScorer:
    """A label's likelihood is that of its tokens, summed over its usual letter cases."""

    def __init__(self, method: LLM, labels: Sequence[str], runtime: Runtime) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._runtime = runtime
        folder = model_folder(method.model, method.revision)
        source: dict[str, Any] = {"trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(folder, **source)
        self._has_encoder = config.is_encoder_decoder
        loader: Any = transformers.AutoModelForCausalLM
        loader = transformers.AutoModelForSeq2SeqLM if self._has_encoder else loader
        model = loader.from_pretrained(
            folder, dtype=runtime.compute_dtype, use_kernels=False, **source
        )
        self._model = model.to(runtime.device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **source)
        self._is_chat = not self._has_encoder and bool(self._tokenizer.chat_template)
        self._longest = getattr(config, "max_position_embeddings", None) or np.inf
        self._spellings = self._spellings_of(labels)

    def answers(self, prompts: dict[str, str]) -> Iterator[dict[str, list[float]]]:
        keys, tokens = list(prompts), list(map(self._encode, prompts.values()))
        lengths = np.array(list(map(len, tokens)))
        longest_label = max(len(ids) for own in self._spellings for ids in own)
        if lengths.max() + longest_label > self._longest:
            raise ValueError(
                f"a prompt has {lengths.max():,} tokens, and the model takes {self._longest:,};"
                " lower `max_characters` or `shots`"
            )
        texts = Texts(np.concatenate(tokens), starts_of(lengths), lengths)
        for rows in texts.by_length(_BATCH_TOKENS.get(self._runtime.device.type, 2048)):
            found = self._probabilities(texts[rows])
            if not np.isfinite(found).all():
                raise ValueError("the model's outputs are not finite; set `precision: float32`")
            yield dict(zip((keys[row] for row in rows), found.round(6).tolist(), strict=True))

    def _encode(self, prompt: str) -> list[int]:
        tokenizer = self._tokenizer
        if not self._is_chat:
            return tokenizer(prompt, split_special_tokens=True)["input_ids"]
        # The template's own markers must stay special, so those in a text are taken out.
        for marker in tokenizer.get_added_vocab():
            prompt = prompt.replace(marker, " ") if marker.strip() else prompt
        turn = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    def _spellings_of(self, labels: Sequence[str]) -> list[list[tuple[int, ...]]]:
        space = "" if self._has_encoder or self._is_chat else " "

        def encoded(text: str) -> tuple[int, ...]:
            return tuple(self._tokenizer(space + text, add_special_tokens=False)["input_ids"])

        cases = [(label, label.lower(), label.capitalize()) for label in labels]
        found = [list(dict.fromkeys(map(encoded, own))) for own in cases]
        every = [ids for own in found for ids in own]
        if len(set(every)) < len(every):
            raise ValueError("the model's tokenizer cannot tell the labels apart; rename them")
        # Otherwise the label 1 would also collect the likelihood of 10.
        if any(a != b and b[: len(a)] == a for a in every for b in every):
            return [[(*ids, self._tokenizer.eos_token_id) for ids in own] for own in found]
        return found

    @torch.inference_mode()
    def _probabilities(self, texts: Texts) -> np.ndarray:
        tokens = texts.padded().astype(np.int64)
        is_real = np.arange(tokens.shape[1]) < texts.lengths[:, None]
        if not self._has_encoder:
            # Padding goes in front, so that every prompt ends where the answer starts.
            padded, is_real = np.zeros_like(tokens), is_real[:, ::-1].copy()
            padded[is_real] = texts.packed()
            tokens = padded
        ids, mask = self._runtime.tensor(tokens), self._runtime.tensor(is_real.astype(np.int64))
        first, state = self._start(ids, mask)

        def likelihood(spelling: tuple[int, ...]) -> Tensor:
            if len(spelling) == 1:
                return first[:, spelling[0]]
            answer = ids.new_tensor(spelling).expand(len(ids), -1)
            later = self._continue(answer[:, :-1], mask, state).float().log_softmax(-1)
            return first[:, spelling[0]] + later.gather(-1, answer[:, 1:, None]).sum((1, 2))

        by_label = [torch.stack(list(map(likelihood, own))).logsumexp(0) for own in self._spellings]
        return torch.stack(by_label, dim=1).softmax(dim=1).double().cpu().numpy()

    def _start(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Any]:
        """Returns the log-probabilities of the answer's first token, and the model's state."""
        inputs: dict[str, Any]
        if self._has_encoder:
            start = ids.new_full((len(ids), 1), self._model.config.decoder_start_token_id)
            inputs = {"decoder_input_ids": start}
        else:
            inputs = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": 1}
        read = self._model(input_ids=ids, attention_mask=mask, use_cache=True, **inputs)
        return read.logits[:, -1].float().log_softmax(-1), read

    def _continue(self, answer: Tensor, mask: Tensor, read: Any) -> Tensor:
        if self._has_encoder:
            encoded = (read.encoder_last_hidden_state,)
            inputs = {"decoder_input_ids": answer, "encoder_outputs": encoded}
        else:
            steps = torch.arange(answer.shape[1], device=answer.device)
            inputs = {"input_ids": answer, "position_ids": mask.sum(1, keepdim=True) + steps}
            mask = torch.cat([mask, torch.ones_like(answer)], dim=1)
        cache = copy.deepcopy(read.cache)
        return self._model(attention_mask=mask, cache=cache, **inputs).logits
