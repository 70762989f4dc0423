"""Training the bridge on a mix of tasks, in two phases.

`align` trains its outputs to match the answer's token embeddings. That needs no pass through the
language model, so it is far cheaper. `tune` then adds the language model's loss on the answer.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vote2cap.data.scene import Scene, create_scene_rng
from vote2cap.errors import InputError
from vote2cap.train.loop import BatchSource, TrainingRun
from vote2cap.train.objectives import Objective
from vote2cap.train.step import TrainStep
from vote2cap.utils.progress import track_progress
from vote2cap.vlm.config import PhaseConfig, TrainingConfig
from vote2cap.vlm.interface import Prompt, build_prompts, sample_scene_points
from vote2cap.vlm.model.assistant import Assistant
from vote2cap.vlm.model.language_model import TokenBatch
from vote2cap.vlm.model.scene_tokens import ObjectTokens, compute_object_tokens
from vote2cap.vlm.questions import Question

_LOGIT_SCALE = 20  # inverse temperature of the softmax over cosines
_HELD_OUT_STRIDE = 20  # one training scene in this many is held out to select the best weights
_VALIDATION_BATCHES = 3  # per task


class Example(NamedTuple):
    """A tokenised question, with its reference answers and precomputed object tokens."""

    scene: str
    views: Sequence[ObjectTokens]  # detections on different samples of the scene's points
    prompt: Prompt
    question: list[int]
    answers: list[list[int]]
    class_targets: Tensor  # [classes], the fraction of the answers that mention each class


ExamplesByTask = dict[str, list[Example]]
SampledBatch = list[tuple[Example, ObjectTokens, list[int]]]  # each with one view and one answer


class AnsweringObjective(Objective):
    """The alignment losses, plus the language model's loss if `use_lm_loss`."""

    def __init__(self, assistant: Assistant, examples: ExamplesByTask, use_lm_loss: bool) -> None:
        self.assistant, self.use_lm_loss = assistant, use_lm_loss
        self.model = assistant.bridge
        self.trainable_module = assistant.bridge
        answers = (answer for task in examples.values() for e in task for answer in e.answers)
        token_ids = sorted({token_id for answer in answers for token_id in answer})
        self._answer_vocabulary = torch.tensor(token_ids).to(assistant.device)
        embeddings = assistant.language_model.embeddings[self._answer_vocabulary]
        self._answer_embeddings = F.normalize(embeddings - assistant.mean_embedding)

    def compute_losses(self, *prepared: Any) -> dict[str, Tensor]:
        examples, scenes, answers = zip(*prepared[0])
        assistant, device = self.assistant, self.assistant.device
        question = TokenBatch.from_lists([example.question for example in examples], "left", device)
        answer = TokenBatch.from_lists(answers, "right", device)
        output = assistant.run_bridge(question, scenes, [example.prompt for example in examples])
        targets = torch.stack([example.class_targets for example in examples]).to(device)
        losses = {"words": self._compute_bag_of_words_loss(output.aligned_embedding, answer)}
        class_loss = F.binary_cross_entropy_with_logits(output.class_logits, targets)
        losses["classes"] = class_loss * targets.shape[1] / 4
        if self.use_lm_loss:
            soft_prompt = assistant.to_soft_prompt(output)
            losses["answer"] = assistant.language_model.compute_loss(question, soft_prompt, answer)
        return losses

    def _compute_bag_of_words_loss(self, embeddings: Tensor, answer: TokenBatch) -> Tensor:
        """Return the mean negative log-likelihood of the answer's tokens, in any order.

        The distribution is a uniform mixture of one softmax per embedding in [B, outputs, E].
        """
        logits = _LOGIT_SCALE * F.normalize(embeddings, dim=-1) @ self._answer_embeddings.T
        log_probs = logits.float().log_softmax(-1).logsumexp(1) - np.log(embeddings.shape[1])
        mask = answer.mask & (answer.ids != self.assistant.language_model.eos_id)
        vocabulary = self._answer_vocabulary
        columns = torch.searchsorted(vocabulary, answer.ids).clamp(max=len(vocabulary) - 1)
        return -(log_probs.gather(1, columns) * mask).sum() / mask.sum().clamp(min=1)


def build_examples(
    assistant: Assistant,
    questions: Sequence[Question],
    read_scene: Callable[[str], Scene],
    point_count: int,
    view_count: int,
) -> ExamplesByTask:
    """Tokenise the questions, and precompute the frozen detector's object tokens for each view."""
    by_scene, examples = defaultdict(list), defaultdict(list)
    for question in questions:
        if question.answers:
            by_scene[question.scene].append(question)
    for name in track_progress(sorted(by_scene), "Computing object tokens"):
        scene = read_scene(name)
        sampled_scene = sample_scene_points(scene, point_count, 0).to_scene()
        prompts = build_prompts(by_scene[name], scene)
        all_views = [
            compute_object_tokens(assistant.network, sampled_scene, assistant.config.objects, seed)
            for seed in range(view_count)
        ]
        question_ids = assistant.encode_prompts(prompts)
        for question, prompt, token_ids in zip(by_scene[name], prompts, question_ids):
            for views, texts in _build_targets(assistant, question, all_views):
                answers = assistant.language_model.encode_answers(texts)
                class_targets = assistant.class_matcher.find_mentions(texts).mean(0)
                example = Example(name, views, prompt, token_ids, answers, class_targets)
                examples[question.task].append(example)
    return dict(examples)


def _build_targets(
    assistant: Assistant, question: Question, views: list[ObjectTokens]
) -> list[tuple[list[ObjectTokens], Sequence[str]]]:
    """Return pairs of views and their target answers.

    For counting a known class, the target is the number of its detections in each view.
    """
    if question.task != "counting":
        return [(views, question.answers)]
    mentions = assistant.class_matcher.find_mentions([question.text])[0]
    if mentions.sum() != 1:
        return [(views, question.answers[:1])]  # the five references spell the same count
    return [([view], [str(int(view.labels.sum(0) @ mentions))]) for view in views]


def train_bridge(
    assistant: Assistant,
    examples: ExamplesByTask,
    config: TrainingConfig,
    directory: Path,
    seed: int,
    checkpoint_minutes: float,
) -> None:
    """Train `assistant.bridge` on `examples` in the align and tune phases.

    Each phase writes its checkpoints and metrics to a subdirectory of `directory`.
    """
    scenes = sorted({example.scene for task in examples.values() for example in task})
    held_out = set(scenes[_HELD_OUT_STRIDE - 1 :: _HELD_OUT_STRIDE])
    train, val = {}, {}
    for task, task_examples in examples.items():
        train[task] = [e for e in task_examples if e.scene not in held_out] or task_examples
        val[task] = [e for e in task_examples if e.scene in held_out] or task_examples
    weights = {task: config.mix.get(task, 1.0) for task in examples}  # type: ignore[call-overload]
    if not sum(weights.values()):
        raise InputError(
            f"vlm.training.mix={config.mix}: no task with training questions has a positive weight"
        )
    output_count = assistant.config.outputs
    for name, phase in (("align", config.align), ("tune", config.tune)):
        objective = AnsweringObjective(assistant, examples, use_lm_loss=name == "tune")
        source = _build_batch_source(train, weights, phase, output_count, seed, name)
        val_batches = [
            _sample_batch(val[task], phase, output_count, create_scene_rng(task, 0, "", index))
            for task in val
            for index in range(_VALIDATION_BATCHES)
        ]
        step = TrainStep(objective, phase.to_stage_config())
        validate = partial(_compute_validation_metrics, objective, val_batches)
        TrainingRun(
            f"vlm_{name}", step, source, validate, directory / name, seed, checkpoint_minutes
        ).train()
    assistant.bridge.eval()


def _build_batch_source(
    examples: ExamplesByTask,
    weights: dict[str, float],
    phase: PhaseConfig,
    output_count: int,
    seed: int,
    phase_name: str,
) -> BatchSource:
    """Return a `BatchSource` over `examples` with one task per batch, to minimise padding.

    A golden-ratio sequence interleaves the tasks evenly, in proportion to `weights`.
    """
    cumulative_weights = np.cumsum(list(weights.values())) / sum(weights.values())

    def get_batch(step: int) -> SampledBatch:
        task = list(weights)[cumulative_weights.searchsorted(step * (5**0.5 - 1) / 2 % 1, "right")]
        rng = create_scene_rng(phase_name, seed, "", step)
        return _sample_batch(examples[task], phase, output_count, rng)

    def iterate_inputs(first_step: int) -> Generator[tuple[SampledBatch], None, None]:
        yield from ((get_batch(step),) for step in range(first_step, phase.steps))

    def get_scene_names(step: int) -> list[str]:
        return sorted({example.scene for example, _, _ in get_batch(step)})

    return BatchSource(phase.steps, iterate_inputs, get_scene_names)


def _sample_batch(
    examples: list[Example], phase: PhaseConfig, output_count: int, rng: np.random.Generator
) -> SampledBatch:
    """Sample examples with replacement until they total at least `phase.batch_tokens` tokens."""
    batch, token_count = [], 0
    while token_count < phase.batch_tokens:
        example = examples[rng.integers(len(examples))]
        answer = example.answers[rng.integers(len(example.answers))]
        batch.append((example, example.views[int(rng.integers(len(example.views)))], answer))
        token_count += len(example.question) + output_count + len(answer)
    return batch


@torch.no_grad()
def _compute_validation_metrics(
    objective: AnsweringObjective, batches: list[SampledBatch]
) -> dict[str, float]:
    objective.model.eval()
    loss_name = "answer" if objective.use_lm_loss else "words"
    loss = fmean(objective.compute_losses(batch)[loss_name].item() for batch in batches)
    return {"likelihood": 100 * float(np.exp(-loss))}  # per token, in percent
