"""Set-to-set training batches: all boxes of each scene, with one sampled caption per box."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from vote2cap.data.config import AugmentConfig, InputConfig
from vote2cap.data.point_sampling import Sample, gather_multiview, sample_points
from vote2cap.data.sampler import BatchSampler, CaptionTokenIds
from vote2cap.data.scene import Scene, compute_boxes_by_label, create_scene_rng
from vote2cap.text.vocabulary import PAD

_CAPTION_MULTIPLE = 32  # with `fixed_shapes`, the caption count is padded to a multiple of this


class EncodedCaption(NamedTuple):
    batch_index: int
    box_index: int
    token_ids: Sequence[int]
    object_index: int = 0  # the index of its key in `TrainingBatches.sentences`


class Batch(NamedTuple):
    cloud: Tensor  # [B, N, 3 + F] after `merge_multiview`
    multiview: Tensor  # float16 [B, N, 128] or empty; filled by `load_batches`
    rows: Tensor  # [B, N], each point's index in its scene
    boxes: Tensor  # [B, G, 6]
    classes: Tensor  # [B, G], padded with -1
    point_box: Tensor  # [B, N], an index into `boxes`, or -1
    vote_targets: Tensor  # [B, G, 3], the centre of the box around each object's sampled points
    words: Tensor  # [O, T], token ids padded with 0; entire rows may be padding
    word_scene: Tensor  # [O], each caption's batch index
    word_box: Tensor  # [O], each caption's index into `boxes`
    word_owner: Tensor  # [O], the index of each caption's key in `TrainingBatches.sentences`

    def merge_multiview(self, config: InputConfig) -> "Batch":
        """Return a batch whose multiview features have been moved into `cloud`."""
        cloud = _insert_multiview(self.cloud, self.multiview, config)
        return self._replace(cloud=cloud, multiview=self.multiview.new_empty(0))


def _insert_multiview(cloud: Tensor, multiview: Tensor, config: InputConfig) -> Tensor:
    """Insert the `multiview` channels before the height channel of `cloud`, or else at the end."""
    if not multiview.numel():
        return cloud
    offset = cloud.shape[-1] - 1 if "height" in config.features else cloud.shape[-1]
    return torch.cat([cloud[..., :offset], multiview.float(), cloud[..., offset:]], -1)


def build_evaluation_cloud(
    scene: Scene, config: InputConfig, seed: int, device: torch.device
) -> Tensor:
    """Sample the model input [N, 3 + F] from `scene`, without augmentation."""
    return build_input_cloud(scene, sample_points(scene, config, seed), config, device)


def build_input_cloud(
    scene: Scene, sample: Sample, config: InputConfig, device: torch.device
) -> Tensor:
    """Return `sample.cloud` on `device`, with the multiview features of its points inserted."""
    multiview = np.empty((len(sample.point_indices), config.multiview_width), np.float16)
    if multiview.size:
        gather_multiview(scene, sample.point_indices, multiview)
    cloud, features = (torch.from_numpy(array).to(device) for array in (sample.cloud, multiview))
    return _insert_multiview(cloud, features, config)


def collate(
    samples: Sequence[Sample],
    captions: Sequence[EncodedCaption],
    max_boxes: int,
    token_shape: tuple[int, int],
) -> Batch:
    """Stack `samples`; pad boxes to `max_boxes`, and pad or truncate tokens to `token_shape`."""
    boxes = np.zeros((len(samples), max_boxes, 6), np.float32)
    classes = np.full((len(samples), max_boxes), -1)
    for index, sample in enumerate(samples):
        boxes[index, : len(sample.boxes)] = sample.boxes
        classes[index, : len(sample.boxes)] = sample.classes
    votes = [compute_boxes_by_label(s.cloud[:, :3], s.point_box, max_boxes)[:, :3] for s in samples]

    token_ids, targets = np.full(token_shape, PAD), np.zeros((3, token_shape[0]), np.int64)
    for index, caption in enumerate(captions):
        token_ids[index, : len(caption.token_ids)] = caption.token_ids[: token_shape[1]]
        targets[:, index] = caption.batch_index, caption.box_index, caption.object_index
    clouds = np.stack([sample.cloud for sample in samples])
    point_box = np.stack([sample.point_box for sample in samples], dtype=np.int32)
    point_indices = np.stack([sample.point_indices for sample in samples], dtype=np.int32)
    arrays = point_indices, boxes, classes, point_box, np.nan_to_num(votes), token_ids, *targets
    return Batch(torch.from_numpy(clouds), torch.empty(0), *map(torch.from_numpy, arrays))


@dataclass
class TrainingBatches(BatchSampler, Dataset[Batch]):
    """A map-style dataset that returns this rank's batch for each training step."""

    scenes: Sequence[Scene]
    config: InputConfig
    augment: AugmentConfig
    batch_size: int
    epochs: int
    seed: int
    sentences: CaptionTokenIds = field(default_factory=dict)
    max_words: int = 1
    max_captions: int | None = None  # per step, over all ranks
    fixed_shapes: bool = False  # pad further, so that there are few distinct shapes on a GPU
    one_sentence: bool = False  # one caption per scene, instead of set-to-set training
    rank_slice: slice = field(default_factory=lambda: slice(None))  # this rank's batch indices

    def __getitem__(self, step: int) -> Batch:
        scene_epochs = self.get_scene_epochs(step)
        local_indices = range(len(scene_epochs))[self.rank_slice]
        samples, captions = {}, []
        # Which captions `max_captions` keeps also depends on the other ranks' scenes.
        for index in local_indices if self.max_captions is None else range(len(scene_epochs)):
            scene, epoch = scene_epochs[index]
            samples[index] = sample_points(scene, self.config, self.seed, epoch, self.augment)
            captions += self._sample_captions(index, scene, epoch, samples[index])
        if self.max_captions is not None:
            order = create_scene_rng("objects", self.seed, "", step).permutation(len(captions))
            captions = [captions[index] for index in sorted(order[: self.max_captions])]
        captions = [
            caption._replace(batch_index=local_indices.index(caption.batch_index))
            for caption in captions
            if caption.batch_index in local_indices
        ]
        if self.fixed_shapes:
            shape = self._compute_fixed_shape(scene_epochs)
        else:
            max_length = max((len(caption.token_ids) for caption in captions), default=1)
            shape = max(len(captions), 1), min(max_length, self.max_words)
        return collate([samples[i] for i in local_indices], captions, self._max_boxes, shape)

    def _sample_captions(
        self, batch_index: int, scene: Scene, epoch: int, sample: Sample
    ) -> list[EncodedCaption]:
        """Sample one caption for each captioned box of `sample` that is inside the crop."""
        rng, captions = create_scene_rng("captions", self.seed, scene.name, epoch), []
        uniform = rng.random(len(scene.boxes))
        for box_index in np.flatnonzero(sample.classes >= 0).tolist():
            object_index, choices = self.get_captions(scene.name, box_index, sample.mirrored)
            if choices:
                token_ids = choices[int(uniform[box_index] * len(choices))]
                captions.append(EncodedCaption(batch_index, box_index, token_ids, object_index))
        if self.one_sentence and captions:
            return [captions[rng.integers(len(captions))]]
        return captions

    def _compute_fixed_shape(self, scene_epochs: Sequence[tuple[Scene, int]]) -> tuple[int, int]:
        """Return a token tensor shape large enough for the captions of `scene_epochs` on any rank.

        All ranks then capture their CUDA graphs in the same steps.
        """
        counts = [self._captioned_box_counts[scene.name] for scene, _ in scene_epochs]
        world_size = self.rank_slice.step or 1
        row_count = max(sum(counts[rank::world_size]) for rank in range(world_size))
        row_count = len(scene_epochs) if self.one_sentence else max(row_count, 1)
        padded_count = -(-row_count // _CAPTION_MULTIPLE) * _CAPTION_MULTIPLE
        return self.max_captions or padded_count, self.max_words

    @cached_property
    def _captioned_box_counts(self) -> Counter[str]:
        return Counter(scene for scene, box_index in self.sentences if box_index >= 0)

    @cached_property
    def _max_boxes(self) -> int:
        return max(1, *(len(scene.boxes) for scene in self.scenes))
