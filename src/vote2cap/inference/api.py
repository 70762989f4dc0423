"""The Python API for trained models: `vote2cap.load` and `Model`."""

import logging
import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np
import torch
from numpy.typing import ArrayLike

from vote2cap.data.annotations import tokenise_unicode
from vote2cap.data.config import FEATURE_WIDTHS
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Scene
from vote2cap.errors import InputError
from vote2cap.files import convert_to_path
from vote2cap.inference.grounding import add_grounding_logits
from vote2cap.inference.inputs import AnyScan, LoadedScan, SingleScan, open_scan
from vote2cap.inference.prediction import (
    SceneDetections,
    detect_objects,
    generate_captions,
    predict_objects,
)
from vote2cap.inference.results import DescribedObject, Description, build_described_objects
from vote2cap.model.checkpoints.metadata import BUILT_IN, read_provenance
from vote2cap.model.checkpoints.pretrained import resolve_model_directory
from vote2cap.model.checkpoints.storage import read_model
from vote2cap.model.config import Decoding
from vote2cap.model.deduplication import merge_tiles
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.points import select_point_ops
from vote2cap.scans.alignment import IDENTITY_TRANSFORM
from vote2cap.text.vocabulary import UNKNOWN
from vote2cap.utils.config import check_integers
from vote2cap.utils.devices import resolve_device
from vote2cap.utils.progress import format_truncated_list

log = logging.getLogger(__name__)

SCANNET_ROOM_SIDE = 9.0  # metres
_DEFAULT_BATCH_SIZE = 8
_TILE_MARGIN = 0.3  # metres; two tiles may each predict one centre on the other side of the border


class Model:
    """A trained network that detects, captions and grounds the objects in scans.

    In every method, `beams` selects beam search and `samples` selects consensus decoding. Either
    overrides the decoding in the model's config.
    """

    def __init__(
        self, network: Vote2Cap, device: torch.device, room_side: float = SCANNET_ROOM_SIDE
    ) -> None:
        """Move `network` to `device`. `room_side` is its larger training rooms' side in metres."""
        self.network, self.device = network.to(device).eval(), device
        self.config, self.room_side = network.config, room_side

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    def describe(
        self,
        scan: AnyScan,
        *,
        units: str | float | None = None,
        up: str | None = None,
        beams: int | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> list[DescribedObject]:
        """Return the objects in `scan` by descending score, in the file's frame and units."""
        decoding = self.config.decoding.apply_overrides(beams, samples)
        return next(self.predict_scans([self.open_input(scan, units, up)], decoding, seed)).objects

    def describe_many(
        self,
        scans: Iterable[AnyScan],
        *,
        units: str | float | None = None,
        up: str | None = None,
        beams: int | None = None,
        samples: int | None = None,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> list[list[DescribedObject]]:
        """Return the `describe` output of each of `scans`, with `batch_size` tiles per pass."""
        if isinstance(scans, SingleScan) or not isinstance(scans, Iterable):  # type: ignore[arg-type,misc]
            raise InputError(f"scans must be an iterable of scans, got {type(scans).__name__}")
        loaded_scans = (self.open_input(scan, units, up) for scan in scans)
        decoding = self.config.decoding.apply_overrides(beams, samples)
        descriptions = self.predict_scans(loaded_scans, decoding, seed, batch_size)
        return [description.objects for description in descriptions]

    def find(
        self,
        scan: AnyScan,
        text: str,
        *,
        units: str | float | None = None,
        up: str | None = None,
        beams: int | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> list[DescribedObject]:
        """Return the objects detected in `scan` by descending grounding score for `text`."""
        query = self._tokenise_query(text)
        decoding = self.config.decoding.apply_overrides(beams, samples)
        loaded_scan = self.open_input(scan, units, up)
        return next(self.predict_scans([loaded_scan], decoding, seed, query=query)).objects

    def open_input(self, scan: AnyScan, units: str | float | None, up: str | None) -> LoadedScan:
        """Read, validate and align `scan` for this model."""
        return open_scan(scan, self.config, self.room_side, units, up)

    def predict_scans(
        self,
        scans: Iterable[LoadedScan],
        decoding: Decoding,
        seed: int,
        batch_size: int | None = None,
        query: list[str] | None = None,
    ) -> Iterator[Description]:
        """Yield a `Description` for each of `scans`, ranked by the tokens `query` if provided."""
        batch_size = _DEFAULT_BATCH_SIZE if batch_size is None else batch_size
        check_integers(seed=(seed, 0), batch_size=(batch_size, 1))
        tiles = ((index, scan, tile) for index, scan in enumerate(scans) for tile in scan.tiles)

        def predict_tiles() -> Iterator[tuple[int, LoadedScan, Proposals]]:
            while batch := list(islice(tiles, batch_size)):
                detections = predict_objects(self.network, [tile.scene for *_, tile in batch], seed)
                if query:
                    detections = [
                        scene._replace(proposals=add_grounding_logits(self.network, scene, [query]))
                        for scene in detections
                    ]
                captioned = self._caption_objects(detections, decoding, seed)
                for (index, scan, (_, low, high)), proposals in zip(batch, captioned):
                    centres = proposals.boxes[:, :2]
                    in_tile = (centres > low - _TILE_MARGIN) & (centres < high + _TILE_MARGIN)
                    yield index, scan, proposals.select(in_tile.all(1))

        for _, tile_results in groupby(predict_tiles(), lambda result: result[0]):
            _, (scan, *_), tile_proposals = zip(*tile_results)
            merged = merge_tiles(tile_proposals)
            if merged.grounding_logits is not None:
                merged = merged.select(np.argsort(-merged.grounding_logits[:, 0], kind="stable"))
            objects = build_described_objects(merged, scan.xyz, scan.transform)
            aligned_objects = build_described_objects(merged, scan.xyz, IDENTITY_TRANSFORM)
            yield Description(objects, aligned_objects, scan.viewer_mesh)

    def describe_cloud(
        self, cloud: ArrayLike, beams: int | None = None, *, samples: int | None = None
    ) -> list[DescribedObject]:
        """Return the objects in `cloud` [N, 3 + F] by descending score, without preprocessing."""
        decoding = self.config.decoding.apply_overrides(beams, samples)
        points = self._validate_cloud(cloud)
        detections = detect_objects(self.network, points[None].to(self.device))
        (objects,) = self._caption_objects(detections, decoding, seed=0)
        return build_described_objects(objects, points[:, :3].numpy(force=True), IDENTITY_TRANSFORM)

    def describe_scene(
        self, scene: Scene, beams: int | None = None, seed: int = 0, *, samples: int | None = None
    ) -> list[DescribedObject]:
        """Return the objects detected in `scene`, whose points are sampled per `config.input`."""
        if not isinstance(scene, Scene):
            raise InputError(f"scene must be a Scene from read_scene, got {type(scene).__name__}")
        check_integers(seed=(seed, 0))
        decoding = self.config.decoding.apply_overrides(beams, samples)
        detections = predict_objects(self.network, [scene], seed)
        (objects,) = self._caption_objects(detections, decoding, seed)
        return build_described_objects(objects, scene.xyz, IDENTITY_TRANSFORM)

    def _caption_objects(
        self, detections: list[SceneDetections], decoding: Decoding, seed: int
    ) -> list[Proposals]:
        """Return the captioned proposals of `detections`, excluding the background class."""
        captioned = generate_captions(self.network, detections, decoding, seed)
        return [proposals.select(proposals.is_object) for proposals in captioned]

    def _tokenise_query(self, text: str) -> list[str]:
        """Return the tokens of `text`. Raise InputError if no word is in the vocabulary."""
        vocabulary, captioner = self.network.vocabulary, self.network.captioner
        if vocabulary is None or captioner is None:
            raise InputError("find requires a captioner, but config.captioner is None")
        tokens = tokenise_unicode(text) if isinstance(text, str) else []
        if not tokens:
            raise InputError(f"text must be a non-empty string, got {text!r:.100}")
        tokens = tokens[: captioner.config.max_words - 1]
        words = [token for token in tokens if token.isalnum()]
        unknown = [word for word, i in zip(words, vocabulary.encode(words)) if i == UNKNOWN]
        if len(unknown) == len(words):
            raise InputError(f"no word of text={text[:100]!r} is in the model's vocabulary")
        if unknown:
            log.warning("Words not in the model's vocabulary: %s.", format_truncated_list(unknown))
        return tokens

    def _validate_cloud(self, cloud: ArrayLike) -> torch.Tensor:
        """Return `cloud` as a float32 tensor, after checking its shape and values."""
        if not self.config.detector:
            raise InputError("cannot process cloud: the model has no detector (detector=null)")
        try:
            array = cloud if isinstance(cloud, torch.Tensor) else np.array(cloud, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"cloud must be a numeric array, got {type(cloud).__name__}") from None
        points = torch.as_tensor(array, dtype=torch.float32)
        channels = 3 + self.config.input.feature_width
        if points.ndim != 2 or points.shape[1] != channels or not len(points):
            features = [f"{name} {FEATURE_WIDTHS[name]}" for name in self.config.input.features]
            raise InputError(
                f"this model requires [N, {channels}] clouds ({', '.join(['xyz 3', *features])}), "
                f"got shape {list(points.shape)}"
            )
        if not points.isfinite().all():
            raise InputError("cloud contains NaN or infinite values")
        return points


def load(
    folder: str | os.PathLike = BUILT_IN,
    device: str | torch.device = "cpu",
    point_ops: str = "builtin",
    *,
    trust_code: bool = False,
) -> Model:
    """Load and return the model `folder`: "builtin", a directory, or a release such as "paper".

    A model that contains plugin code executes it, and therefore requires `trust_code=True`.
    """
    convert_to_path(folder, "a model")  # raises InputError for other types
    device = resolve_device(device)
    select_point_ops(point_ops, device)
    directory = resolve_model_directory(os.fspath(folder))
    room_side = read_provenance(directory).get("room_side", SCANNET_ROOM_SIDE)
    return Model(read_model(directory, trust_code), device, room_side)
