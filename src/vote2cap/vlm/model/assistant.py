"""The answering model's inference, saving and loading."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vote2cap.data.scene import Scene
from vote2cap.errors import InputError
from vote2cap.files import check_format_version, convert_to_path, read_json, write_json
from vote2cap.migrations.models import migrate_bridge_weights
from vote2cap.model.checkpoints.storage import read_model, save_model
from vote2cap.model.network import Vote2Cap
from vote2cap.scans.tiling import check_required_features, load_aligned_scan
from vote2cap.text.inflection import pluralize_noun
from vote2cap.utils.config import parse_config
from vote2cap.utils.devices import resolve_device
from vote2cap.vlm.config import BridgeConfig
from vote2cap.vlm.interface import Points, Prompt
from vote2cap.vlm.model.bridge import Bridge, BridgeOutput, Locations, Mentions
from vote2cap.vlm.model.language_model import FrozenLanguageModel, TokenBatch
from vote2cap.vlm.model.scene_tokens import (
    ClassNameMatcher,
    ObjectTokens,
    collate_object_tokens,
    compute_object_tokens,
    get_object_feature_dim,
)

FORMAT = 2
_MAX_BATCH_SIZE = 64


class Assistant:
    """The answering model: a frozen detector, a trained bridge and a frozen language model."""

    def __init__(self, network: Vote2Cap, config: BridgeConfig, device: torch.device) -> None:
        self.network, self.config, self.device = network.to(device).eval(), config, device
        self.language_model = FrozenLanguageModel(config.language_model, device, config.max_tokens)
        embeddings, classes = self.language_model.embeddings, network.config.classes
        dims = get_object_feature_dim(network.config), len(classes), embeddings.shape[1]
        self.bridge = Bridge(config, *dims).to(device).eval()
        self.class_matcher = ClassNameMatcher(classes)
        self.mean_embedding, self._embedding_scale = embeddings.mean(0), embeddings.std(0).mean()
        # A class is represented by the longest token of its name, and that of its plural.
        forms = [f" {form}" for name in classes for form in (name, pluralize_noun(name))]
        class_token_ids = self.language_model.find_longest_tokens(forms)
        self._class_embeddings = F.normalize(embeddings[class_token_ids] - self.mean_embedding)

    def ask(
        self,
        scan: str | Path | np.ndarray,
        question: str,
        *,
        box: Sequence[float] | None = None,
        position: Sequence[float] | None = None,
        units: str | None = None,
        up: str | None = None,
    ) -> str:
        """Return the generated answer to `question` about the single-room `scan`.

        `box` (centre and size) and `position` are in the file's frame.
        """
        if not (isinstance(question, str) and question.strip()):
            raise InputError(f"question must be a non-empty string, got {question!r:.100}")
        if not isinstance(scan, np.ndarray):
            scan = convert_to_path(scan, "a scan that is not an array")
        aligned, input_config = load_aligned_scan(scan, units, up), self.network.config.input
        check_required_features(input_config, aligned.name, aligned.rgb is not None)
        prompt, transform = Prompt(question), aligned.transform
        if box is not None:
            centre = transform.to_canonical_frame(np.array(box[:3], float))
            prompt = replace(prompt, box=np.append(centre, transform.to_canonical_size(box[3:])))
        if position is not None:
            aligned_position = transform.to_canonical_frame(np.array(position, float))
            prompt = replace(prompt, position=aligned_position)
        return self._answer_prompts(aligned.to_scene(input_config), [prompt])[0]

    def answer(self, scene: Points, prompts: Sequence[Prompt]) -> list[str]:
        """Return one answer for each prompt, as the `AnsweringModel` protocol requires."""
        return self._answer_prompts(scene.to_scene(), prompts)

    @torch.no_grad()
    def _answer_prompts(self, scene: Scene, prompts: Sequence[Prompt]) -> list[str]:
        objects = compute_object_tokens(self.network, scene, self.config.objects)
        token_ids = self.encode_prompts(prompts)
        answers: dict[int, str] = {}
        for indices in _batch_by_length(list(map(len, token_ids))):
            question = TokenBatch.from_lists([token_ids[i] for i in indices], "left", self.device)
            batch_prompts = [prompts[i] for i in indices]
            output = self.run_bridge(question, [objects] * len(indices), batch_prompts)
            texts = self.language_model.generate_answers(question, self.to_soft_prompt(output))
            answers.update(zip(indices, texts))
        return [answers[index] for index in range(len(prompts))]

    def encode_prompts(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """Return token ids of each situation and text, lowercased to ignore capitalization."""
        texts = [f"{prompt.situation} {prompt.text}".strip().lower() for prompt in prompts]
        return self.language_model.encode_questions(texts)

    def run_bridge(
        self, question: TokenBatch, scenes: Sequence[ObjectTokens], prompts: Sequence[Prompt]
    ) -> BridgeOutput:
        """Collate `question`, `scenes` and `prompts`, and return the bridge's forward output."""
        objects = collate_object_tokens(scenes, self.device)
        locations = Locations.from_prompts(prompts, self.device)
        embeddings = self.language_model.embeddings[question.ids] - self.mean_embedding
        cosines = F.normalize(embeddings, dim=-1) @ self._class_embeddings.T
        cosines = cosines * question.mask[..., None]
        mentions = Mentions(
            cosines.amax(1).unflatten(1, (-1, 2)).amax(2).clamp(min=0) ** 2,
            self.class_matcher.find_mentions([prompt.text for prompt in prompts]).to(self.device),
        )
        return self.bridge(embeddings, question.mask, objects, mentions, locations)

    def to_soft_prompt(self, output: BridgeOutput) -> Tensor:
        """Map the bridge's output to the mean and scale of the language model's embeddings."""
        embedding = output.aligned_embedding + output.residual_embedding
        return self.mean_embedding + self._embedding_scale * embedding

    def save(self, directory: Path, origin: dict[str, Any]) -> None:
        """Save the model to the empty `directory`, storing only the language model's name."""
        save_model(self.network, directory / "detector", origin)
        weights = {name: value.cpu() for name, value in self.bridge.state_dict().items()}
        (directory / "bridge.safetensors").write_bytes(save(weights))
        write_json(directory / "origin.json", origin)
        write_json(directory / "config.json", {"format": FORMAT, "bridge": asdict(self.config)})


def _batch_by_length(lengths: list[int]) -> Iterator[list[int]]:
    """Yield batches of indices whose lengths are similar, to limit padding."""
    batch: list[int] = []
    for index in np.argsort(lengths, kind="stable").tolist():
        if batch and (len(batch) == _MAX_BATCH_SIZE or lengths[index] > 2 * lengths[batch[0]] + 8):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def load(
    folder: str | Path, device: str | torch.device = "cpu", *, trust_code: bool = False
) -> Assistant:
    """Return the answering model in the directory `folder`, migrating older weight formats."""
    directory = convert_to_path(folder, "a model")
    config_path, weights_path = directory / "config.json", directory / "bridge.safetensors"
    if not weights_path.is_file():
        raise InputError(
            f"{directory}: not an answering model (no bridge.safetensors); "
            "train one with `snakemake vlm`"
        )
    stored = read_json(config_path)
    check_format_version(config_path, stored.get("format"), FORMAT)
    config = parse_config(BridgeConfig, stored.get("bridge"), config_path)
    detector = read_model(directory / "detector", trust_code)
    assistant = Assistant(detector, config, resolve_device(device))
    try:
        initial = assistant.bridge.state_dict()
        migrated = migrate_bridge_weights(load_file(weights_path), stored["format"], initial)
        assistant.bridge.load_state_dict(migrated)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"{weights_path}: cannot be loaded: {error}") from None
    return assistant
