"""Batches for the object captioner, from detections or from ground truth with simulated noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vote2cap.data.config import AugmentConfig
from vote2cap.data.detector_noise import DetectorNoise
from vote2cap.data.proposals import Proposals
from vote2cap.data.sampler import BatchSampler, CaptionTokenIds
from vote2cap.data.scene import Scene, create_scene_rng
from vote2cap.data.transforms import is_reflection, sample_transform, transform_boxes
from vote2cap.metrics.detection import compute_pairwise_iou
from vote2cap.model.objects.captioner import ObjectCaptioner, ObjectInputs
from vote2cap.text.vocabulary import END, pad_token_ids

_MIN_MATCH_IOU = 0.25
_QUERY_CROP_PROBABILITY = 0.2
_DETECTIONS_PROBABILITY = 0.5  # if a scene has detections; otherwise noisy ground truth is used


class ObjectBatch(NamedTuple):
    """A training batch of P objects and S captions, both ordered by scene."""

    inputs: ObjectInputs
    token_ids: Tensor  # [S, T]
    lengths: Tensor  # [S]
    query_ids: Tensor  # [S, T], the captions as grounding queries; some are cropped
    targets: Tensor  # [S], the index of each caption's object in `inputs`
    is_label_correct: Tensor  # [S], whether that object's label is the ground-truth label
    corpus_indices: Tensor  # [S], that object's index in `ObjectBatches.sentences`
    caption_counts: list[int]  # per scene
    object_counts: list[int]  # per scene


class _CaptionSample(NamedTuple):
    token_ids: Sequence[int]
    query_ids: Sequence[int]
    target: int
    is_label_correct: bool
    corpus_index: int


@dataclass
class ObjectBatches(BatchSampler):
    scenes: Sequence[Scene]
    captioner: ObjectCaptioner
    ground_truth: Mapping[str, Proposals]
    detections: Mapping[str, Sequence[Proposals]]  # a scene's list may be empty
    noise: DetectorNoise
    augment: AugmentConfig
    batch_size: int
    epochs: int
    seed: int
    sentences: CaptionTokenIds
    max_objects: int | None = None  # per step; set for SCST, which needs one caption per object
    rank_slice: slice = field(default_factory=lambda: slice(None))  # this rank's scenes of a batch

    def __getitem__(self, step: int) -> ObjectBatch:
        inputs, samples = list[ObjectInputs](), list[_CaptionSample]()
        caption_counts, object_counts = list[int](), list[int]()
        for scene, epoch in self.get_scene_epochs(step)[self.rank_slice]:
            proposals, scene_samples = self._sample_scene(scene, epoch)
            offset = sum(object_counts)
            samples += [sample._replace(target=sample.target + offset) for sample in scene_samples]
            inputs.append(self.captioner.build_inputs(proposals))
            caption_counts.append(len(scene_samples))
            object_counts.append(len(inputs[-1].neighbours))
        token_ids, query_ids, *columns = zip(*samples)
        device, max_length = self.captioner.norm.weight.device, self.captioner.config.max_words
        padded_ids, lengths = pad_token_ids(token_ids, max_length)
        padded_query_ids, _ = pad_token_ids(query_ids, max_length)
        arrays = padded_ids, lengths, padded_query_ids, *map(np.array, columns)
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        batch_inputs = ObjectInputs.concatenate(inputs).to(device)
        return ObjectBatch(batch_inputs, *tensors, caption_counts, object_counts)  # type: ignore[call-arg,arg-type]

    def _sample_scene(self, scene: Scene, epoch: int) -> tuple[Proposals, list[_CaptionSample]]:
        """Return the augmented objects of `scene` for `epoch`, and their caption samples."""
        rng = create_scene_rng("found objects", self.seed, scene.name, epoch)
        ground_truth, detections = self.ground_truth[scene.name], self.detections[scene.name]
        transform = sample_transform(self.augment, rng)
        is_flipped, proposals, samples = is_reflection(transform), None, list[_CaptionSample]()
        if detections and rng.random() < _DETECTIONS_PROBABILITY:
            proposals = detections[int(rng.integers(len(detections)))]
        if proposals is not None and len(proposals.boxes):
            iou = compute_pairwise_iou(ground_truth.boxes, proposals.boxes)
            matches = np.where(iou.max(1) > _MIN_MATCH_IOU, iou.argmax(1), -1)
            samples = self._sample_captions(scene, proposals, matches, epoch, is_flipped, rng)
        # Until a sample has a correct label, fall back to noisy, then to exact, ground truth.
        for noise_level in (self.captioner.objects_config.noise * rng.uniform(0, 2), 0):
            if not any(sample.is_label_correct for sample in samples):
                proposals = self.noise(ground_truth, rng, noise_level)
                matches = np.arange(len(ground_truth.boxes))
                samples = self._sample_captions(scene, proposals, matches, epoch, is_flipped, rng)
        assert proposals is not None
        boxes, room_box = transform_boxes(proposals.boxes, transform), proposals.room_box
        if room_box is not None:
            room_box = transform_boxes(room_box[None], transform)[0]
        return replace(proposals, boxes=boxes, room_box=room_box), samples

    def _sample_captions(
        self,
        scene: Scene,
        proposals: Proposals,
        matches: np.ndarray,
        epoch: int,
        is_flipped: bool,
        rng: np.random.Generator,
    ) -> list[_CaptionSample]:
        """Select captions for each matched object, round-robin over the epochs.

        `matches` has each ground-truth box's index in `proposals`, or -1.
        """
        labels, target_labels, samples = proposals.labels, self.ground_truth[scene.name].labels, []
        caption_count = 1 if self.max_objects else self.captioner.objects_config.captions_per_object
        for box in np.flatnonzero(matches >= 0).tolist():
            corpus_index, captions = self.get_captions(scene.name, box, is_flipped)
            target = matches[box]
            is_correct = labels[target] == target_labels[box]
            label_token = self.captioner.vocabulary.encode(target_labels[box].split())[-2]
            for offset in range(min(caption_count, len(captions))):
                query = caption = captions[(epoch * caption_count + offset) % len(captions)]
                if rng.random() < _QUERY_CROP_PROBABILITY:
                    query = _crop_around_label(caption, label_token, rng)
                samples.append(_CaptionSample(caption, query, target, is_correct, corpus_index))
        if self.max_objects is None:
            return samples
        samples = [sample for sample in samples if sample.is_label_correct]
        max_per_scene = math.ceil(self.max_objects / self.batch_size)
        return [samples[index] for index in rng.permutation(len(samples))[:max_per_scene]]


def _crop_around_label(
    token_ids: Sequence[int], label_token: int, rng: np.random.Generator
) -> Sequence[int]:
    """Return a random span of `token_ids` that contains `label_token`, simulating a short query."""
    if label_token not in token_ids:
        return token_ids
    index = token_ids.index(label_token)
    start, stop = rng.integers((0, index + 1), (index + 1, len(token_ids))).tolist()
    return [*token_ids[start:stop], END]
