"""The model against the outputs of the authors' code, in float32."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from parity_vectors import PARITY, VARIANTS, load_parity_batch, write_checkpoint

from vote2cap.data.batches import Batch
from vote2cap.data.proposals import is_object
from vote2cap.inference.prediction import detect_objects, generate_captions, select_detections
from vote2cap.model.checkpoints.conversion import import_checkpoint
from vote2cap.model.config import Decoding
from vote2cap.model.generation.search import beam_search, greedy_search, score_beams
from vote2cap.model.layers import Attention
from vote2cap.ops.points import gather_points
from vote2cap.text.vocabulary import END
from vote2cap.train.losses import compute_set_losses, match_queries
from vote2cap.train.objectives import SupervisedObjective

# The authors' module names, and the corresponding modules of this package.
MODULE_MAP = {
    "detector.tokenizer": ["detector.encoder.tokeniser"],
    "detector.encoder": ["detector.encoder.layers", "detector.encoder.downsample"],
    "detector.decoder": ["detector.decoder.layers", "detector.decoder.norm"],
    "detector.encoder_to_decoder_projection": ["detector.memory"],
    "detector.revoting_module": ["detector.decoder.refiners"],
    "detector.vote_query_generator": ["detector.queries"],
    "detector.query_projection": ["detector.decoder.position"],
    "detector.interim_proj": ["detector.decoder.links"],
    "detector.mlp_heads": ["detector.heads"],
    "captioner.transformer": ["captioner.language"],
    "captioner.tokenB_proj": ["captioner.query"],
    "captioner.feature_projector": ["captioner.query"],
    "captioner.context_projector": ["captioner.context"],
    "captioner.pos_proj": ["captioner.place"],
}


@pytest.fixture(scope="module", params=VARIANTS)
def case(request, device, tmp_path_factory):
    directory = PARITY / "model" / request.param
    model = import_checkpoint(*write_checkpoint(request.param, tmp_path_factory.mktemp("weights")))
    model.to(device)
    batch = Batch(*(tensor.to(device) for tensor in load_parity_batch(request.param)))
    expected = np.load(directory / "expected.npz")
    training_model = copy.deepcopy(model)
    if device.type == "cuda":
        # Some votes are 5e-6 m from a query's radius, within a GPU's rounding error. The votes are
        # still compared, but the ball query uses the authors' values.
        votes = torch.tensor(expected["vote_xyz"], device=device)
        gather = model.detector.queries.gather
        neighbours = gather.find_neighbours(votes, votes[:, :256])
        gather.find_neighbours = lambda *_: neighbours
    with torch.no_grad():
        detections = model.detector(batch.cloud)
        keep = torch.tensor(expected["kept"], device=device).nonzero().T
        clues = model.captioner.clues(model.captioner.look(detections, *keep))
    losses = json.loads((directory / "losses.json").read_text())
    return SimpleNamespace(
        model=model,
        training_model=training_model,
        batch=batch,
        expected=expected,
        detections=detections,
        clues=clues,
        losses=losses,
    )


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach().cpu(), expected, atol=1e-3, rtol=0)


def strip_padding(token_ids):
    return [tuple(ids[: (*ids, END).index(END)]) for ids in token_ids.reshape(-1, 32).tolist()]


def compute_match_rate(actual, expected):
    pairs = zip(strip_padding(actual), strip_padding(expected), strict=True)
    return np.mean([a == b for a, b in pairs])


@torch.no_grad()
def test_tokeniser_matches(case):
    encoder, cloud = case.model.detector.encoder, case.batch.cloud
    centres, neighbours = encoder.find_patches(cloud)
    np.testing.assert_array_equal(centres.cpu(), case.expected["token_index"])
    np.testing.assert_array_equal(neighbours[:, ::16].cpu(), case.expected["token_neighbours"])
    features = encoder.tokeniser(
        cloud[..., :3], cloud[..., 3:], gather_points(cloud[..., :3], centres)
    )
    assert_close(features[:, ::128], case.expected["token_features"])


def test_detections_match(case):
    detections, expected = case.detections, case.expected
    assert_close(detections.memory[:, ::64], expected["memory"])
    assert_close(detections.votes, expected["vote_xyz"])
    assert_close(detections.query_xyz[0], expected["query_xyz_first"])
    assert_close(detections.query_xyz[-1], expected["query_xyz_last"])
    assert_close(detections.boxes[-1], expected["boxes"])
    assert_close(detections.logits[-1], expected["logits"])


@torch.no_grad()
def test_first_layer_boxes_match(case):
    detector = copy.deepcopy(case.model.detector)
    detector.training = True  # outputs every layer; the submodules stay in evaluation mode
    assert_close(detector(case.batch.cloud).boxes[0], case.expected["boxes_first_layer"])


def test_nms_matches(case):
    for scene, logits in enumerate(case.detections.logits[-1]):
        xyz = case.batch.cloud[scene, :, :3]
        boxes = case.detections.boxes[-1, scene]
        indices = select_detections(boxes, logits.softmax(-1), xyz).sort().values
        assert indices.tolist() == np.flatnonzero(case.expected["survives_nms"][scene]).tolist()
        keep = indices[is_object(logits[indices])]
        assert keep.tolist() == np.flatnonzero(case.expected["kept"][scene]).tolist()


def test_caption_prefix_matches(case):
    assert_close(case.clues.prefix[:8], case.expected["caption_prefix"])


def test_first_token_logits_match(case):
    token_ids = case.batch.words.new_zeros(len(case.clues.prefix), 1, 1)
    logits = case.model.captioner(case.clues, token_ids)
    assert_close(logits[:2, 0, 0], case.expected["first_word_logits"])


def test_greedy_search_matches(case):
    token_ids = greedy_search(case.model.captioner, case.clues)
    assert compute_match_rate(token_ids, case.expected["greedy"]) >= 0.95


@torch.no_grad()
def test_beam_search_matches(case):
    beams = beam_search(case.model.captioner, case.clues, beams=5, keep=5)
    assert compute_match_rate(beams.token_ids, case.expected["beams"]) >= 0.95
    assert np.mean(abs(beams.scores.cpu().numpy() - case.expected["beam_scores"]) < 1e-3) >= 0.95
    rescored = score_beams(case.model.captioner, case.clues, beams.token_ids, beams.lengths)
    assert_close(rescored, beams.scores.cpu())


def test_generated_captions_match_the_best_beam(case):
    scenes = detect_objects(case.model, case.batch.cloud)
    actual = []
    for scene, proposals in enumerate(generate_captions(case.model, scenes, Decoding(beams=5))):
        for box in case.expected["boxes"][scene, case.expected["kept"][scene]]:
            actual.append(proposals.captions[abs(proposals.boxes - box).sum(1).argmin()])
    expected = map(case.model.vocabulary.decode, case.expected["beam_best"].tolist())
    assert np.mean([a == b for a, b in zip(actual, expected, strict=True)]) >= 0.95


def test_losses_and_gradients_match(case):
    model, batch, expected = case.training_model.train(), case.batch, case.losses
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        elif isinstance(module, Attention):
            module.dropout = 0
    outputs = []
    model.detector.register_forward_hook(lambda _, __, output: outputs.append(output))
    losses = SupervisedObjective(model).compute_losses(batch, None)
    sum(losses.values()).backward()

    def sum_losses(*names):
        return sum(losses[name].item() for name in names if name in losses)

    assert sum_losses(*losses) == pytest.approx(expected["total"], rel=1e-3)
    assert sum_losses("vote", "refinement") == pytest.approx(
        expected["vote_and_refinement"], rel=1e-3
    )
    assert sum_losses("caption") == pytest.approx(expected["caption"], rel=1e-3)
    set_terms = {"giou": "giou", "class": "sem_cls", "centre": "center", "size": "size"}
    assert sum_losses(*set_terms) == pytest.approx(expected["set_all_layers"], rel=1e-3)

    query = match_queries(outputs[0], batch)
    set_losses = compute_set_losses(outputs[0], batch, query)
    last_layer = {set_terms[name]: values[-1].item() for name, values in set_losses.items()}
    assert last_layer == pytest.approx(expected["last_layer"], rel=1e-3)
    matched_box = np.full((2, 256), -1)
    for scene, box in (query[-1] >= 0).nonzero().tolist():
        matched_box[scene, query[-1, scene, box]] = box
    np.testing.assert_array_equal(matched_box, case.expected["matched_box"])

    for reference_name, expected_norm in expected["gradient_norms"].items():
        modules = map(model.get_submodule, MODULE_MAP[reference_name])
        gradients = [weight.grad.flatten() for module in modules for weight in module.parameters()]
        norm = torch.cat(gradients).double().norm().item()
        assert norm == pytest.approx(expected_norm, rel=0.02), reference_name
