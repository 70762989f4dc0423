"""Consensus (minimum Bayes risk) decoding, which maximises mean CIDEr-D against sampled captions.

The highest-likelihood caption is usually atypical of the distribution of reference captions.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from vote2cap.model.captioner import Clues
from vote2cap.model.config import Decoding
from vote2cap.model.generation.sampling import sample_sequences
from vote2cap.model.protocols import CaptionerProtocol
from vote2cap.ops.ngrams import NgramWeights, combine_hashes, compute_length_penalty, extract_ngrams
from vote2cap.text.vocabulary import END, START

_MIN_P = 0.01
_CANDIDATE_TEMPERATURE_RATIO = 0.6  # relative to the samples' temperature
_SPLICE_COUNT = 6  # the number of top candidates that are spliced
_SEQUENCES_PER_CHUNK = {"cpu": 512, "cuda": 16384}


def decode_consensus(
    captioner: CaptionerProtocol,
    clues: Clues,
    decoding: Decoding,
    weights: NgramWeights | None,
    seed: int,
    full_stop: int = END,
) -> Tensor:
    """Return token ids [O, T] by MBR decoding of `clues`, independent of batch composition."""
    rng, device = np.random.default_rng(seed), clues.prefix.device
    sample_uniform, candidate_uniform = (
        _sample_latin_hypercube(rng, count, captioner.config.max_words).to(device)
        for count in (decoding.samples, decoding.candidates)
    )

    def sample_captions(chunk: Clues, uniform: Tensor, temperature: float) -> np.ndarray:
        uniform = uniform.expand(len(chunk.prefix), -1, -1)
        return sample_sequences(captioner, chunk, uniform, temperature, _MIN_P).cpu().numpy()

    def sort_by_utility(chunk: Clues, candidates: np.ndarray, samples: np.ndarray) -> np.ndarray:
        factor = captioner.faithfulness(chunk, torch.from_numpy(candidates).to(device))
        utility = compute_mbr_utilities(candidates, samples, weights) * factor.cpu().numpy()
        return np.take_along_axis(candidates, (-utility).argsort(1, kind="stable")[..., None], 1)

    selected = []
    chunk_size = max(_SEQUENCES_PER_CHUNK.get(device.type, 512) // decoding.samples, 1)
    for start in range(0, len(clues.prefix), chunk_size):
        chunk = clues.select(slice(start, start + chunk_size))
        candidates = samples = sample_captions(chunk, sample_uniform, decoding.temperature)
        if decoding.candidates:
            temperature = _CANDIDATE_TEMPERATURE_RATIO * decoding.temperature
            candidates = sample_captions(chunk, candidate_uniform, temperature)
            top_candidates = sort_by_utility(chunk, candidates, samples)[:, :_SPLICE_COUNT]
            candidates = splice_captions(top_candidates, full_stop)
        selected.append(sort_by_utility(chunk, candidates, samples)[:, 0])
    return torch.from_numpy(np.concatenate(selected))


def _sample_latin_hypercube(rng: np.random.Generator, count: int, steps: int) -> Tensor:
    """Return values [count, steps] in [0, 1), stratified in each step to reduce the variance."""
    strata = rng.random((count, steps)).argsort(0)
    uniform = (strata + rng.random((count, steps))) / max(count, 1)
    return torch.tensor(uniform, dtype=torch.float32).clamp(max=1 - 1e-7)


def splice_captions(token_ids: np.ndarray, full_stop: int) -> np.ndarray:
    """Return all concatenations of one caption's first sentence with another's later sentences.

    Maps `token_ids` [O, K, T] to [O, K * K, T]. If either caption of a pair has no `full_stop`, or
    the concatenation would exceed T tokens, the first caption is returned unchanged.
    """
    max_length, is_stop = token_ids.shape[-1], token_ids == full_stop
    split, has_stop = is_stop.argmax(-1) + 1, is_stop.any(-1) & (full_stop != END)
    first_split, second_split = split[:, :, None, None], split[:, None, :, None]
    positions = np.arange(max_length)
    padded = np.pad(token_ids, ((0, 0), (0, 0), (0, 1)), constant_values=END)[:, None]
    source_positions = (positions - first_split + second_split).clip(0, max_length)
    remainder = np.take_along_axis(padded, source_positions, -1)
    length = first_split - second_split + (token_ids != END).sum(-1)[:, None, :, None]
    is_valid = has_stop[:, :, None, None] & has_stop[:, None, :, None] & (length <= max_length)
    spliced = np.where(is_valid & (positions >= first_split), remainder, token_ids[:, :, None])
    return spliced.reshape(len(token_ids), -1, max_length)


def compute_mbr_utilities(
    candidates: np.ndarray, samples: np.ndarray, weights: NgramWeights | None
) -> np.ndarray:
    """Return MBR utilities [O, C], proportional to the mean CIDEr-D against `samples`.

    `candidates` is [O, C, T] and `samples` is [O, S, T]. If they are the same array, no sequence is
    compared with itself. Without corpus `weights`, all n-grams have equal weight.
    """
    token_ids = samples if candidates is samples else np.concatenate([candidates, samples], 1)
    object_count, sequence_count, max_length = token_ids.shape
    sequences = token_ids.reshape(-1, max_length)
    sequences = np.pad(sequences, ((0, 0), (1, 1)), constant_values=(START, END))
    lengths = (sequences == END).argmax(1) + 1
    ngrams = extract_ngrams(sequences, lengths)
    weights = weights or NgramWeights(np.empty(0, np.uint64), np.ones(1))
    values = weights.compute_vector_entries(ngrams)
    # Separate columns for each object make the sparse product block-diagonal.
    object_index, sequence_index = np.divmod(ngrams.sentence, sequence_count)
    features, columns = np.unique(combine_hashes(ngrams.feature, object_index), return_inverse=True)

    def build_matrix(entries: np.ndarray, mask: np.ndarray) -> csr_array:
        coordinates = ngrams.sentence[mask], columns[mask]
        return csr_array((entries[mask], coordinates), (len(sequences), len(features)))

    is_sample = sequence_index >= sequence_count - samples.shape[1]
    references = build_matrix(values * ngrams.term_frequency, is_sample)
    products = (build_matrix(values, sequence_index < candidates.shape[1]) @ references.T).tocoo()
    candidate, reference = products.coords
    similarity = products.data * compute_length_penalty(lengths[candidate] - lengths[reference])
    similarity[candidate == reference] = 0
    totals = np.bincount(candidate, similarity, len(sequences))
    return totals.reshape(object_count, sequence_count)[:, : candidates.shape[1]]
