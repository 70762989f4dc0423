"""The behaviour of the paper's ablation options, and of the changes to its training recipe."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny
import torch
from conftest import SEED
from hypothesis import given
from hypothesis import strategies as st
from test_training import SCENES, SHORT_SCHEDULE, create_trainer

from vote2cap.data.batches import TrainingBatches
from vote2cap.data.config import AugmentConfig
from vote2cap.inference.prediction import MAX_IOU, detect_objects
from vote2cap.model.checkpoints.storage import read_model, save_model
from vote2cap.model.generation.search import beam_search
from vote2cap.model.network import Vote2Cap
from vote2cap.ops.boxes import compute_iou
from vote2cap.train import objectives
from vote2cap.train.config import MleConfig
from vote2cap.train.losses import match_one_to_many
from vote2cap.train.muon import orthogonalise_matrices
from vote2cap.train.optimisers import AdamW, ParamGroup

CAPTIONS = tiny.make_sentences(SCENES)
BATCHES = TrainingBatches(SCENES, tiny.CONFIG.input, AugmentConfig(), 4, 9, 0, CAPTIONS, 8)
BATCH = BATCHES[0]
OPTIONS = [
    *({"query_start": value} for value in ("seed", "vote-position")),
    *({"refining_layers": count} for count in (0, 2)),
    *({"context": value} for value in ("none", "global")),
    *({"queries": value} for value in ("shared", "decoupled")),
    *({"context_positions": value} for value in ("none", "absolute")),
    {"position_token": False},
]


def build_model(**options):
    section = "captioner" if options.keys() <= vars(tiny.CONFIG.captioner).keys() else "detector"
    changes = {section: replace(getattr(tiny.CONFIG, section), **options)}
    torch.manual_seed(SEED)
    return Vote2Cap(replace(tiny.CONFIG, **changes), tiny.VOCABULARY).eval()


def compute_clues(model, outputs=None):
    """Return the captioner's conditioning for query 0 of scene 0."""
    outputs, index = outputs or model.detector(BATCH.cloud), torch.zeros(1, dtype=torch.long)
    return model.captioner.clues(model.captioner.look(outputs, index, index))


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_every_parameter_receives_a_gradient(option):
    model = build_model(**option)
    sum(objectives.SupervisedObjective(model).compute_losses(BATCH, None).values()).backward()
    assert not [name for name, weight in model.named_parameters() if weight.grad is None]


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_saved_model_reproduces_the_beam_scores(option, tmp_path):
    model = build_model(**option)
    save_model(model, tmp_path / "model", {})
    loaded = read_model(tmp_path / "model")
    expected, actual = (beam_search(m.captioner, compute_clues(m), 2, 1) for m in (model, loaded))
    assert expected.scores.isfinite().all() and actual.scores.equal(expected.scores)


@pytest.mark.parametrize(
    ("query_start", "is_shifted", "has_features"),
    [("seed", False, False), ("vote-position", True, False), ("vote", True, True)],
)
def test_query_start_sets_initial_positions_and_features(query_start, is_shifted, has_features):
    detector = build_model(query_start=query_start).detector
    tokens = detector.encoder(BATCH.cloud, detector.encoder.find_patches(BATCH.cloud))
    queries = detector.queries(tokens)
    assert queries.xyz.equal(tokens.xyz[:, :16]) != is_shifted
    assert queries.features.any() == has_features


@pytest.mark.parametrize("count", [0, 1, 2])
def test_only_refining_layers_update_query_positions(count):
    positions = build_model(refining_layers=count).detector(BATCH.cloud).query_xyz
    assert positions.diff(dim=0).flatten(1).any(1).tolist() == [count > 0, count > 1]


@pytest.mark.parametrize(("context", "token_count"), [("none", 0), ("local", 4), ("global", 32)])
def test_context_sets_the_number_of_attended_scene_tokens(context, token_count):
    model = build_model(context=context)
    outputs = model.detector(BATCH.cloud)
    outputs = outputs._replace(memory=outputs.memory.detach().requires_grad_())
    logits = model.captioner(compute_clues(model, outputs), BATCH.words[:1, None])
    (gradient,) = torch.autograd.grad(logits.square().sum(), outputs.memory, materialize_grads=True)
    assert gradient.any(-1).sum() == token_count


@pytest.mark.parametrize("queries", ["shared", "decoupled", "linked"])
def test_queries_option_sets_how_caption_queries_depend_on_box_queries(queries):
    detector, activations = build_model(queries=queries).detector, []
    for module in (detector.decoder, detector.decoder.layers[0]):
        module.register_forward_hook(lambda _, __, output: activations.append(output))
    detector(BATCH.cloud)
    first_layer, decoded = activations
    assert decoded.caption_features.equal(decoded.box_features[-1]) == (queries == "shared")
    (gradient,) = torch.autograd.grad(decoded.caption_features[..., 0].sum(), first_layer)
    assert gradient[:, 0].any() == (queries != "decoupled")


@pytest.mark.parametrize(("position_token", "prefix_length"), [(False, 1), (True, 2)])
def test_position_token_extends_the_prefix(position_token, prefix_length):
    clues = compute_clues(build_model(position_token=position_token))
    assert clues.prefix.shape[1] == prefix_length


@pytest.mark.parametrize("encoding", ["none", "absolute", "rank"])
def test_context_positions_distinguish_equal_tokens_by_coordinates_or_rank(encoding):
    model = build_model(context_positions=encoding)
    outputs = model.detector(BATCH.cloud)
    outputs = outputs._replace(memory=torch.ones_like(outputs.memory))
    context = compute_clues(model, outputs).context[0]
    shifted = compute_clues(model, outputs._replace(memory_xyz=outputs.memory_xyz + 0.1)).context[0]
    assert context[0].allclose(context[1], atol=1e-6) == (encoding == "none")
    assert context.allclose(shifted, atol=1e-6) == (encoding != "absolute")


def test_one_sentence_batches_have_one_caption_per_scene():
    batches = [replace(BATCHES, one_sentence=True)[step] for step in range(9)]
    assert len(BATCH.words) == 12 and all(b.word_scene.tolist() == [0, 1, 2, 3] for b in batches)
    assert {box for batch in batches for box in batch.word_box.tolist()} == {0, 1, 2}


def test_training_from_scratch_ignores_the_pretrained_weights(tmp_path):
    config, weights = MleConfig(**SHORT_SCHEDULE | {"epochs": 1}, from_scratch=True), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        detector = tiny.to_stored_model(Vote2Cap(replace(tiny.CONFIG, captioner=None)))
        trainer = create_trainer(tmp_path / str(seed))
        model, _ = trainer.train_mle(detector, tiny.CONFIG.captioner, tiny.VOCABULARY, config)
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("use_nms", [False, True])
def test_same_class_overlaps_remain_only_without_nms(use_nms):
    proposals = detect_objects(build_model(), BATCH.cloud[:1], use_nms)[0].proposals
    boxes = torch.tensor(proposals.boxes)
    classes = torch.tensor(proposals.probabilities[:, :-1].argmax(1))
    overlap_mask = (compute_iou(boxes[:, None], boxes) > MAX_IOU) & (classes[:, None] == classes)
    assert overlap_mask.triu(1).any() != use_nms


def test_extra_matches_are_positives_only_if_they_overlap_the_box():
    target_boxes = torch.tensor([[[0.0, 0, 0, 1, 1, 1]]])
    batch = BATCH._replace(boxes=target_boxes, classes=torch.tensor([[2]]))
    boxes = torch.tensor([[x, 0, 0, 1, 1, 1] for x in (3, 0.2, 9, 0.1)])[None, None]
    outputs = SimpleNamespace(boxes=boxes, logits=torch.zeros(1, 1, 4, 19))
    for shift, expected_mask in ((0, [True, True, False]), (0.8, [True, False, False])):
        outputs.boxes[..., 0] += shift
        _, matches, positive_mask = match_one_to_many(outputs, batch, 3)
        assert matches.flatten().tolist() == [3, 1, 0]
        assert positive_mask.flatten().tolist() == expected_mask


def test_every_box_is_matched_before_any_gets_a_second_query():
    target_boxes = torch.tensor([[[x, 0, 0, 1, 1, 1] for x in (0.0, 5, 9)]])
    batch = BATCH._replace(boxes=target_boxes, classes=torch.tensor([[2, 2, 2]]))
    boxes = torch.tensor([[x, 0, 0, 1, 1, 1] for x in (0, 0.1, 0.2, 5.1)])[None, None]
    outputs = SimpleNamespace(boxes=boxes, logits=torch.zeros(1, 1, 4, 19))
    _, matches, _ = match_one_to_many(outputs, batch, 3)
    assert (matches.view(3, 3) >= 0).sum(0).tolist() == [2, 1, 1]


def test_adamw_matches_torch_across_a_state_reload_and_a_skipped_step():
    actual, expected = (torch.nn.Parameter(initial.clone()) for initial in [torch.randn(9, 7)] * 2)
    reference, optimiser = torch.optim.AdamW([expected], 0.01, weight_decay=0.1), None
    for step in range(6):
        actual.grad, expected.grad = torch.randn(9, 7).repeat(2, 1, 1)
        if step in (0, 3):
            optimiser = AdamW([ParamGroup([actual], torch.tensor(0.01))], 0.1)
            optimiser.load_state_dict(copy.deepcopy(reference.state_dict()["state"]))
        optimiser.step(skip=torch.tensor(step == 4))
        if step != 4:
            reference.step()
        torch.testing.assert_close(actual, expected)


@given(st.integers(2, 40), st.integers(41, 60), st.booleans())
def test_orthogonalise_changes_only_singular_values_to_about_one(rows, columns, is_tall):
    torch.manual_seed(rows)
    u, _, vh = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    matrix = u * torch.linspace(0.1, 1, rows) @ vh
    update = (
        orthogonalise_matrices(matrix.T[None])[0].T
        if is_tall
        else orthogonalise_matrices(matrix[None])[0]
    )
    sigma = u.T @ update @ vh.T
    torch.testing.assert_close(sigma, sigma.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < sigma.diag().min() < sigma.diag().max() < 1.25
