"""The interfaces that both detector families and both captioner families implement."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from torch import Tensor

from vote2cap.data.proposals import Proposals
from vote2cap.model.captioner import Clues
from vote2cap.model.config import CaptionerConfig
from vote2cap.model.language import LanguageModel
from vote2cap.model.layers import KeysValues

PatchesT = TypeVar("PatchesT")
PatchesT_co = TypeVar("PatchesT_co", covariant=True)


class EncoderProtocol(Protocol[PatchesT_co]):
    def find_patches(self, cloud: Tensor, /) -> PatchesT_co:
        """Group the points of cloud [B, N, 3 + F]. Uses no weights, so it can be prefetched."""


class DetectionsProtocol(Protocol):
    """The fields that `Detections` and `VoxelDetections` share."""

    @property
    def boxes(self) -> Tensor: ...  # [L, B, Q, 6]
    @property
    def logits(self) -> Tensor: ...  # [L, B, Q, classes + 1]
    @property
    def caption_features(self) -> Tensor: ...  # [B, Q, W]


class DetectorProtocol(Protocol[PatchesT]):
    """`Detector` with `Patches`, or `VoxelDetector` with `VoxelGrid`."""

    @property
    def encoder(self) -> EncoderProtocol[PatchesT]: ...
    def forward(self, cloud: Tensor, patches: PatchesT | None = None, /) -> DetectionsProtocol: ...


class CaptionerProtocol(Protocol):
    """The members of `Captioner` and `ObjectCaptioner` that decoding and inference call."""

    config: CaptionerConfig
    language: LanguageModel

    def __call__(self, clues: Clues, token_ids: Tensor, /) -> Tensor: ...
    def forward(self, clues: Clues, token_ids: Tensor, /) -> Tensor: ...
    def logits(self, hidden: Tensor, clues: Clues, /) -> Tensor: ...
    def faithfulness(self, clues: Clues, token_ids: Tensor, /) -> Tensor: ...
    def score_sentences(self, clues: Clues, token_ids: Tensor, lengths: Tensor, /) -> Tensor: ...
    def encode_proposals(
        self, scenes: Sequence[Proposals], outputs: Any, queries: Sequence[Tensor], /
    ) -> list[Clues | None]: ...
    def hidden_states(
        self, prefix: Tensor, context: list[KeysValues], token_ids: Tensor, /
    ) -> Tensor: ...
