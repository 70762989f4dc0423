"""Pretraining, MLE and SCST: each builds a model, an objective and a validator for the loop."""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from vote2cap.data.annotations import find_objects_without_box, group_references_by_scene
from vote2cap.data.sampler import CaptionTokenIds
from vote2cap.errors import InputError
from vote2cap.metrics.cider import CiderD
from vote2cap.model.checkpoints.storage import StoredModel
from vote2cap.model.checkpoints.transfer import check_complete_detector, transfer_weights
from vote2cap.model.config import CaptionerConfig, Decoding, ModelConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.text.left_right import swap_left_right
from vote2cap.text.vocabulary import START, Vocabulary
from vote2cap.train.config import (
    ComputeConfig,
    MleConfig,
    PretrainConfig,
    ScstConfig,
    StageConfig,
)
from vote2cap.train.evaluation import set_up_device
from vote2cap.train.families import (
    build_scst_objective,
    build_supervised_objective,
    build_training_data,
    fit_corpus_statistics,
)
from vote2cap.train.loop import History, TrainingRun
from vote2cap.train.objectives import Objective
from vote2cap.train.step import TrainStep
from vote2cap.train.validation import Split, Validator
from vote2cap.utils.progress import console, format_truncated_list

log = logging.getLogger(__name__)

_MIN_RELATIVE_SCORE = 0.99  # the fastest decoding with this fraction of the best score is selected


@dataclass
class Trainer:
    name: str
    train_split: Split
    val_split: Split
    directory: Path
    seed: int = 0
    compute: ComputeConfig = ComputeConfig()
    start: StoredModel | None = None  # the pretrained model to fine-tune
    code_directory: Path | None = None  # the root of the project's plugin code
    decoders: tuple[Decoding, ...] = (Decoding(),)

    def pretrain(
        self, model_config: ModelConfig, config: PretrainConfig
    ) -> tuple[Vote2Cap, History]:
        """Train the detector. If `config.epochs` is 0, only validate `self.start`."""
        classes = self.train_split.scenes[0].objects.class_names
        model_config = replace(model_config, captioner=None, classes=classes)
        model = self._build_model(model_config, None, self.start)
        if not config.epochs:
            check_complete_detector(model, self.start)
        objective = build_supervised_objective(model, config, self.code_directory)
        return model, self._run_training(model, objective, config, {})[0]

    def train_mle(
        self,
        detector: StoredModel | None,
        captioner_config: CaptionerConfig,
        vocabulary: Vocabulary,
        config: MleConfig,
    ) -> tuple[Vote2Cap, History]:
        """Train a captioner by maximum likelihood, then select its decoding.

        `detector` may be None only for the object captioner, which keeps a detector frozen.
        """
        start = None if config.from_scratch else self.start
        objects_config, pretrained_weights = captioner_config.objects, {}
        if detector and (objects_config or not config.from_scratch):
            pretrained_weights = detector.weights
        labels = {s.name: s.objects.to_proposals().labels for s in self.train_split.scenes}
        references = group_references_by_scene(self.train_split.references)
        if detector:
            model_config = replace(detector.config, captioner=captioner_config)
        else:
            classes = tuple(sorted({*chain(*labels.values())}))
            model_config = ModelConfig(detector=None, captioner=captioner_config, classes=classes)
        if objects_config:  # the object captioner embeds labels as tokens too
            texts = chain(*references.values(), map(str.split, chain(*labels.values())))
            vocabulary = Vocabulary.from_sentences(texts, objects_config.min_word_count)
        has_object_captioner = model_config.has_object_captioner
        if start and start.vocabulary and start.config.has_object_captioner == has_object_captioner:
            vocabulary = start.vocabulary.merge_vocabulary(vocabulary)
        model = self._build_model(model_config, vocabulary, start)
        if unexpected := model.load_state_dict(pretrained_weights, strict=False).unexpected_keys:
            raise InputError(
                f"the detector has unexpected keys: {format_truncated_list(unexpected)}"
            )

        captions = self._encode_captions(model, config)
        unflipped = [group for (_, box), group in captions.items() if box >= 0]
        model.ngram_weights = CiderD([[[START, *ids] for ids in g] for g in unflipped]).weights
        fit_corpus_statistics(model, ((labels[s], g) for s, g in references.items()))
        objective = build_supervised_objective(model, config, self.code_directory)
        history, validator = self._run_training(
            model, objective, config, captions, pretrained_weights
        )
        self._select_decoding(validator, history)
        return model, history

    def train_scst(
        self, model: Vote2Cap, config: ScstConfig, initial_score: float = -math.inf
    ) -> tuple[Vote2Cap, History]:
        """Fine-tune `model` with SCST; restore its weights if C@0.5 falls below `initial_score`.

        `initial_score` is the model's C@0.5 with its own decoding, which may not be `decoders[0]`.
        """
        captions, initial_config = self._encode_captions(model, config), model.config
        reward = CiderD(list(captions.values()))
        initial_weights = {name: w.to("cpu", copy=True) for name, w in model.state_dict().items()}
        objective = build_scst_objective(model, reward, config)
        history, validator = self._run_training(model, objective, config, captions)
        if self._select_decoding(validator, history) < initial_score:
            model.load_state_dict(initial_weights)
            model.config, history.best_step = initial_config, 0
        if not history.best_step:
            console.print(f"{self.name}: validation C@0.5 did not improve; keeping the MLE model")
        return model, history

    def _select_decoding(self, validator: Validator, history: History) -> float:
        """Set the model's decoding to the fastest near-best of `decoders`, and return its C@0.5."""
        first, *others = self.decoders
        scores = {first: history.curves[history.best_step]["validation/C@0.5"]}
        for decoding in others:
            scores[decoding] = validator.compute_scores(decoding, False)["C@0.5"]
        min_score = _MIN_RELATIVE_SCORE * max(scores.values())
        candidates = [decoding for decoding, score in scores.items() if score >= min_score]
        best = min(candidates, key=lambda decoding: (decoding.sequence_count, -scores[decoding]))
        validator.model.config = replace(validator.model.config, decoding=best)
        history.decoders = {str(decoding): score for decoding, score in scores.items()}
        if others:
            summary = ", ".join(f"{name} {score:.1f}" for name, score in history.decoders.items())
            console.print(f"{self.name}: C@0.5 by {summary}")
        return scores[best]

    def _build_model(
        self, config: ModelConfig, vocabulary: Vocabulary | None, start: StoredModel | None
    ) -> Vote2Cap:
        torch.manual_seed(self.seed)
        model = Vote2Cap(config, vocabulary, self.code_directory)
        if start:
            transfer_weights(model, start)
        return model

    def _encode_captions(self, model: Vote2Cap, config: StageConfig) -> CaptionTokenIds:
        """Return the training captions' token ids by (scene, box), with ~box for flipped scenes."""
        assert model.vocabulary is not None
        scenes, references = self.train_split
        objects = {scene.name: scene.objects for scene in scenes}
        if missing := find_objects_without_box(references, objects):
            summary = format_truncated_list(missing)
            log.warning("%s skips captions without a box: %s", self.name, summary)
        groups = {
            (scene, box): group
            for (scene, object_id), group in references.items()
            if (box := objects[scene].get_box_index(object_id)) is not None
        }
        if not groups:
            raise InputError(f"{self.name}: no training caption refers to an object with a box")
        if config.augment.mirror and config.augment.exchange_sides:
            groups |= {(s, ~box): list(map(swap_left_right, g)) for (s, box), g in groups.items()}
        return {key: list(map(model.vocabulary.encode, group)) for key, group in groups.items()}

    def _run_training(
        self,
        model: Vote2Cap,
        objective: Objective,
        config: StageConfig,
        captions: CaptionTokenIds,
        pretrained_names: Collection[str] = (),
    ) -> tuple[History, Validator]:
        model.to(set_up_device(self.compute))
        seed, compute = self.seed, self.compute
        source, val_split = build_training_data(
            model, self.train_split.scenes, self.val_split, captions, config, compute, seed
        )
        validator = Validator(model, val_split, seed, compute.evaluation_batch_size)
        train_step = TrainStep(objective, config, pretrained_names)
        score = (
            validator.compute_joint_scores
            if objective.trains_grounding
            else validator.compute_scores
        )
        validate = partial(score, self.decoders[0])
        minutes = self.compute.checkpoint_minutes
        run = TrainingRun(self.name, train_step, source, validate, self.directory, seed, minutes)
        return run.train(), validator
