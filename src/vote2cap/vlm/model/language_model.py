"""A frozen causal language model over the sequence: question, bridge embeddings, answer.

The question precedes the trainable embeddings, so it needs no backward pass, halving its cost.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vote2cap.errors import InputError
from vote2cap.vlm.libraries import use_transformers


class TokenBatch(NamedTuple):
    """Padded token ids. Questions are padded on the left, and answers on the right."""

    ids: Tensor  # [B, T]
    mask: Tensor  # [B, T], False at padding

    @staticmethod
    def from_lists(lists: Sequence[Sequence[int]], side: str, device: torch.device) -> "TokenBatch":
        ids = pad_sequence(list(map(torch.tensor, lists)), True, -1, side).to(device)
        return TokenBatch(ids.clamp(min=0), ids >= 0)


class FrozenLanguageModel:
    """A Hugging Face causal language model and its tokeniser."""

    def __init__(self, name: str, device: torch.device, max_tokens: int) -> None:
        with use_transformers(name) as transformers:
            self._tokeniser = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )
            self._model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            )
        self._model.requires_grad_(False).eval().to(device)
        self.embeddings: Tensor = self._model.get_input_embeddings().weight
        self.eos_id, self._max_tokens = self._tokeniser.eos_token_id, max_tokens
        self._check_cache_support(name, device)

    @torch.no_grad()
    def _check_cache_support(self, name: str, device: torch.device) -> None:
        """Raise InputError unless decoding from a padded KV cache matches a full forward pass.

        Some architectures, such as those with a recurrent state, fail this check.
        """
        sequences, cause = [[1, 2, 3, 4, 5, 6, 7], [8, 5, 6, 7]], None
        prefix = TokenBatch.from_lists([ids[:-3] for ids in sequences], "left", device)
        suffix = self._embed_tokens(torch.tensor([ids[-3:] for ids in sequences], device=device))
        try:
            actual = self._compute_logits(
                suffix, prefix.mask, self._prefill_cache(prefix), slice(None)
            )
            outputs = (self._model(input_ids=torch.tensor([s], device=device)) for s in sequences)
            expected = torch.cat([output.logits[:, -3:] for output in outputs])
            if (actual - expected).abs().max() > 1e-2 * expected.std():
                cause = "the logits differ from those of a full forward pass"
        except Exception as error:  # the exception type depends on the architecture
            cause = repr(error)[:200]
        if cause:
            raise InputError(
                f"{name}: this {self._model.config.model_type} model cannot decode from a padded "
                f"KV cache ({cause}); set vlm.bridge.language_model to another model"
            )

    def encode_questions(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each question's token ids, truncated on the left to `max_tokens`."""
        return [ids[-self._max_tokens :] for ids in self._encode_texts([f"{t}\n" for t in texts])]

    def encode_answers(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each answer's token ids followed by EOS, truncated to `max_tokens`."""
        return [[*ids, self.eos_id][: self._max_tokens] for ids in self._encode_texts(texts)]

    def find_longest_tokens(self, texts: Sequence[str]) -> list[int]:
        """Return the id of the token with the most characters in each text."""
        decode = self._tokeniser.decode
        return [max(ids, key=lambda i: len(decode(i))) for ids in self._encode_texts(texts)]

    def _encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        # User input is encoded as plain text, even if it spells a special token.
        options = {"add_special_tokens": False, "split_special_tokens": True}
        return self._tokeniser(list(texts), **options)["input_ids"]

    def compute_loss(self, question: TokenBatch, soft_prompt: Tensor, answer: TokenBatch) -> Tensor:
        """Return the mean cross-entropy of answer tokens, after `soft_prompt` [B, outputs, E]."""
        inputs = torch.cat([soft_prompt, self._embed_tokens(answer.ids[:, :-1])], 1)
        target_mask = F.pad(answer.mask, (soft_prompt.shape[1] - 1, 0))
        logits = self._compute_logits(
            inputs, question.mask, self._prefill_cache(question), target_mask
        )
        return F.cross_entropy(logits, answer.ids[answer.mask])

    @torch.no_grad()
    def generate_answers(self, question: TokenBatch, soft_prompt: Tensor) -> list[str]:
        """Return the greedily decoded answers to `question` followed by `soft_prompt`.

        Each sequence is removed from the batch when it reaches EOS.
        """
        cache, mask, inputs = self._prefill_cache(question), question.mask, soft_prompt
        generated = [list[int]() for _ in soft_prompt]
        indices = torch.arange(len(soft_prompt), device=mask.device)
        for _ in range(self._max_tokens):
            next_ids = self._compute_logits(inputs, mask, cache, (slice(None), -1)).argmax(-1)
            mask = F.pad(mask, (0, inputs.shape[1]), value=True)
            active = (next_ids != self.eos_id).nonzero()[:, 0]
            if len(active) < len(next_ids):
                next_ids, mask, indices = next_ids[active], mask[active], indices[active]
                cache.batch_select_indices(active)
            if not len(indices):
                break
            for index, token_id in zip(indices.tolist(), next_ids.tolist()):
                generated[index].append(token_id)
            inputs = self._embed_tokens(next_ids[:, None])
        return [self._tokeniser.decode(ids, skip_special_tokens=True).strip() for ids in generated]

    @torch.no_grad()
    def _prefill_cache(self, question: TokenBatch) -> Any:
        """Return the KV cache of the questions, computing each distinct question once."""
        padded_ids = question.ids.masked_fill(~question.mask, -1)
        distinct, inverse_indices = padded_ids.unique(dim=0, return_inverse=True)
        cache = self._model.base_model(
            input_ids=distinct.clamp(min=0),
            attention_mask=distinct >= 0,
            position_ids=((distinct >= 0).cumsum(1) - 1).clamp(min=0),
            use_cache=True,
        ).cache
        cache.batch_select_indices(inverse_indices)
        return cache

    def _compute_logits(self, inputs: Tensor, cache_mask: Tensor, cache: Any, index: Any) -> Tensor:
        """Append `inputs` [B, T, E] to `cache`, and return the logits at `index` into [B, T].

        A hook selects the positions, because the model's forward pass may scale the logits.
        """
        mask = F.pad(cache_mask, (0, inputs.shape[1]), value=True)
        positions = mask.cumsum(1)[:, -inputs.shape[1] :] - 1
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: (hidden[0][index],)):
            return self._model(
                inputs_embeds=inputs, attention_mask=mask, position_ids=positions, cache=cache
            ).logits.float()

    def _embed_tokens(self, ids: Tensor) -> Tensor:
        return self._model.get_input_embeddings()(ids)
