"""Self-critical sequence training (SCST): REINFORCE with a CIDEr-D reward and a baseline."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.metrics.cider import CiderD
from vote2cap.model.captioner import Clues
from vote2cap.model.generation.likelihood import compute_log_likelihoods
from vote2cap.model.generation.sampling import compute_sequence_lengths, sample_sequences
from vote2cap.model.generation.search import beam_search, greedy_search, score_beams
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import END, PAD
from vote2cap.train.config import CAPTION_WEIGHT
from vote2cap.train.cuda_graphs import CudaGraphRunner
from vote2cap.train.losses import match_queries
from vote2cap.train.objectives import REWARD, Objective
from vote2cap.utils.distributed import get_loss_normalizer
from vote2cap.utils.plugins import find_plugin_specs


class _Rollouts(NamedTuple):
    context: Any  # the output of the captioner's `look`
    valid_mask: Tensor  # [O], false for padding and for unmatched boxes
    corpus_indices: Tensor  # [O], each object's index in the reward's corpus
    token_ids: Tensor  # [O, S, T]; with beam search, the greedy sequence precedes the beams
    lengths: Tensor  # [O, beams or samples]
    is_finished: Tensor  # [O, S], false for a beam that the search left empty


class SelfCriticalObjective(Objective):
    """The SCST loss over beams or, if `samples` is not 0, over sampled sequences.

    A beam's baseline is the greedy sequence's reward, as in the paper. A sample's baseline is the
    mean reward of the other samples.
    """

    training_mode = False
    capturable = True

    def __init__(self, model: Vote2Cap, reward: CiderD, beams: int, samples: int = 0) -> None:
        assert model.captioner is not None
        self.network = model
        self.captioner: Any = model.captioner  # the arguments of `look` differ between families
        self.reward, self.beams, self.samples = reward, beams, samples
        self.model = model
        self.trainable_module = self.captioner
        self.capturable = self.capturable and not (find_plugin_specs(model.config) or samples)
        generate = self._generate_rollouts
        self._run_rollouts = CudaGraphRunner(generate) if self.capturable else generate

    def prepare_inputs(self, *inputs: Any) -> tuple[Any, ...]:
        with torch.no_grad():
            rollouts = self._run_rollouts(*inputs)
        context, valid_mask, _, token_ids, lengths, is_finished = rollouts
        reward = self._compute_rewards(rollouts)
        if self.samples:
            baseline = (reward.sum(1, keepdim=True) - reward) / (self.samples - 1)
        else:
            baseline = reward[:, :1]
            reward, token_ids, is_finished = reward[:, 1:], token_ids[:, 1:], is_finished[:, 1:]
        weight = valid_mask[:, None] * is_finished / get_loss_normalizer(valid_mask.sum())
        if not token_ids.is_cuda:  # a CUDA graph needs fixed shapes
            token_ids = token_ids[..., : int(lengths.max())]
        mean_reward = 100 * (reward * weight).mean(1).sum()
        return context, token_ids, lengths, (reward - baseline) * weight, mean_reward

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        context, token_ids, lengths, advantage, mean_reward = prepared
        clues: Clues = self.captioner.clues(context)
        if self.samples:
            object_indices = torch.arange(len(token_ids), device=token_ids.device)
            object_indices = object_indices.repeat_interleave(self.samples)
            log_probs = compute_log_likelihoods(
                self.captioner, clues, object_indices, token_ids.flatten(0, 1), lengths.flatten()
            )
            scores = log_probs.view_as(lengths) / self.captioner.config.max_words
        else:
            scores = score_beams(self.captioner, clues, token_ids, lengths)
        return {"scst": -CAPTION_WEIGHT * (advantage * scores).mean(1).sum(), REWARD: mean_reward}

    def _compute_rewards(self, rollouts: _Rollouts) -> Tensor:
        """Return each sequence's CIDEr-D [O, S], times the captioner's `faithfulness`."""
        token_ids = rollouts.token_ids
        # Truncated sequences have no END token.
        terminated = F.pad(token_ids.flatten(0, 1).cpu(), (0, 1), value=END)
        corpus_indices = rollouts.corpus_indices.cpu().repeat_interleave(token_ids.shape[1])
        scores = self.reward.score_candidates(
            terminated.numpy(), compute_sequence_lengths(terminated).numpy(), corpus_indices.numpy()
        )
        reward = torch.tensor(scores, dtype=torch.float32, device=token_ids.device)
        reward = reward.view_as(rollouts.is_finished)
        return reward * self.captioner.faithfulness(rollouts.context, token_ids)

    def _generate_rollouts(self, *inputs: Any) -> _Rollouts:
        context, valid_mask, corpus_indices = self._encode_objects(*inputs)
        clues = self.captioner.clues(context)
        if self.samples:
            shape = len(valid_mask), self.samples, self.captioner.config.max_words
            uniform = torch.rand(shape, device=valid_mask.device)
            token_ids = sample_sequences(self.captioner, clues, uniform)
            lengths = compute_sequence_lengths(token_ids)
            is_finished = valid_mask.new_ones(shape[:2])
        else:
            beams = beam_search(self.captioner, clues, self.beams, keep=self.beams)
            greedy_ids = greedy_search(self.captioner, clues)
            token_ids = torch.cat([greedy_ids[:, None], beams.token_ids], 1)
            lengths, is_finished = beams.lengths, F.pad(beams.scores, (1, 0)).isfinite()
        return _Rollouts(context, valid_mask, corpus_indices, token_ids, lengths, is_finished)

    def _encode_objects(self, batch: Any, patches: Any = None) -> tuple[Any, Tensor, Tensor]:
        """Return the `context`, `valid_mask` and `corpus_indices` of `_Rollouts`."""
        outputs = self.network.detector(batch.cloud, patches)
        query_indices = match_queries(outputs, batch)[-1][batch.word_scene, batch.word_box]
        encoded = self.captioner.look(outputs, batch.word_scene, query_indices.clamp(min=0))
        return encoded, (query_indices >= 0) & (batch.words[:, 0] != PAD), batch.word_owner
