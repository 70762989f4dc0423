"""The deterministic assignment of scenes and captions to training steps."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from vote2cap.data.scene import Scene, create_scene_rng

# Maps (scene, box index) to encoded captions. The key (scene, ~box index) has the mirrored ones.
CaptionTokenIds = Mapping[tuple[str, int], Sequence[Sequence[int]]]


class BatchSampler:
    """A sampler that shuffles scenes per epoch. Batches span epochs, so none is partial."""

    scenes: Sequence[Scene]
    batch_size: int
    epochs: int
    seed: int
    sentences: CaptionTokenIds

    def __len__(self) -> int:
        return -(-self.epochs * len(self.scenes) // self.batch_size)

    def get_scene_epochs(self, step: int) -> list[tuple[Scene, int]]:
        """Return the (scene, epoch) pairs of the batch at `step`, for all ranks."""
        sample_indices = range(step * self.batch_size, (step + 1) * self.batch_size)
        positions = [divmod(index, len(self.scenes)) for index in sample_indices]
        permutations = {
            epoch: create_scene_rng("order", self.seed, "", epoch).permutation(len(self.scenes))
            for epoch in {epoch for epoch, _ in positions}
        }
        return [(self.scenes[permutations[epoch][index]], epoch) for epoch, index in positions]

    def get_captions(
        self, scene: str, box_index: int, mirrored: bool
    ) -> tuple[int, Sequence[Sequence[int]]]:
        """Return the index of the object's key in `sentences`, and its captions (possibly none)."""
        use_mirrored = mirrored and (scene, ~box_index) in self.sentences
        key = (scene, ~box_index if use_mirrored else box_index)
        return self._object_indices.get(key, 0), self.sentences.get(key, ())

    @cached_property
    def _object_indices(self) -> dict[tuple[str, int], int]:
        return {key: index for index, key in enumerate(self.sentences)}
