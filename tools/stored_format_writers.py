"""Write fixtures, each with what the same code reads or predicts from it.

make_stored_formats.py runs this file against the package of an earlier commit. Every `vote2cap`
name here is that commit's, so exclude this file when renaming.
"""

import json
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import torch
from vote2cap.data.vocabulary import Vocabulary
from vote2cap.model.storage import save_model

import vote2cap
from vote2cap.data import store
from vote2cap.data.config import InputConfig
from vote2cap.data.scene import Objects, Scene, SplatShapes
from vote2cap.model import config as model_config
from vote2cap.model.network import Vote2Cap

CLASSES = ("crate", "lamp", "chair", "bed")
SENTENCE = ["a", "red", "chair", "next", "to", "the", "lamp", "."]


def convert_to_json(value):
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {"dtype": str(value.dtype), "shape": value.shape, "values": value.ravel().tolist()}


def write_expected(path, value):
    path.with_suffix(".expected.json").write_text(json.dumps(value, default=convert_to_json) + "\n")


def create_objects():
    boxes = np.float32([[0, 1, 0.5, 1, 1, 1], [2, 1, 0.25, 0.5, 0.75, 0.5]])
    if store.FORMAT == 1:
        return Objects(boxes, np.array([4, 7]), np.array([5, 35]), ("armchair", "lamp"), {9: 4})
    objects = Objects.of(boxes, ["crate", "lamp"], CLASSES, [4, 7])
    return replace(objects, aliases={9: 4}, unboxed=("rug",))


def write_scene(directory):
    rng, count = np.random.default_rng(0), 5

    def sample_floats(*shape):
        return rng.random((count, *shape), np.float32)

    scene = Scene(
        "room", sample_floats(3), rng.integers(256, size=(count, 3), dtype=np.uint8),
        sample_floats(3), sample_floats(3), 2 * np.arange(count, dtype=np.int32),
        np.int32([0, 1, -1, 1, 0]), np.diag([-1.0, -1, 1, 1]), create_objects(),
        splats=SplatShapes(sample_floats(), sample_floats(3), sample_floats(4)),
    )  # fmt: skip
    store.write_scene(scene, path := directory / "scenes/room.zarr")
    multiview = store.Multiview(sample_floats(128).astype(np.float16), 1.0, 2, 1)
    store.write_multiview(multiview, scene, directory / "multiview/room.zarr")
    write_expected(path, vote2cap.read_scene(path))


def write_scene_without_points(directory):
    from vote2cap.data.proposals import Proposals
    from vote2cap.data.scene import scene_without_points

    objects = replace(create_objects(), colours=np.float32([[200, 10, 10], [np.nan] * 3]))
    proposals = Proposals.labelled(objects.boxes, ["lamp", "box"], [0.5, 0.75], [None, [1, 2, 3]])
    scene = replace(scene_without_points("list", objects, np.eye(4)), proposals=proposals)
    store.write_scene(scene, path := directory / "scenes/list.zarr")
    write_expected(path, vote2cap.read_scene(path))


def write_tables(directory):
    from vote2cap.data.annotations import Caption, read_captions, write_captions
    from vote2cap.vlm.questions import Question, read_questions, write_questions

    caption = Caption("room", 4, "armchair", "0", "A red chair.", SENTENCE[:3], "train")
    write_captions([caption], path := directory / "captions.parquet")
    write_expected(path, [row._asdict() for row in read_captions(path)])
    question = Question(
        "sqa3d", "q0", "room", "What is behind me?", ["lamp"], "I sit.", 4,
        [0.5, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0], "what", "val",
    )  # fmt: skip
    write_questions([question], path := directory / "questions.parquet")
    write_expected(path, [row._asdict() for row in read_questions(path)])


def create_config():
    grouping = model_config.GroupingConfig
    detector = model_config.DetectorConfig(
        width=8, heads=2, tokens=grouping(32, 0.6, 8), token_widths=(8,),
        memory=grouping(16, 0.9, 8), queries=grouping(8, 0.5, 4), attention_radii=(0.8,),
        encoder_feed_forward=8, decoder_layers=2, decoder_feed_forward=8, refining_layers=1,
    )  # fmt: skip
    captioner = model_config.CaptionerConfig(
        layers=1, heads=2, feed_forward=8, context_tokens=4, max_words=6, initial_std=0.5
    )
    config = model_config.ModelConfig(InputConfig(256, ("colour", "height")), detector, captioner)
    return replace(config, classes=CLASSES) if hasattr(config, "classes") else config


def perturb_weights(module):
    """Add noise to every float tensor, so that none equals its initial value."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.05 * torch.randn_like(tensor)


def create_network(config, chair_logit=0):
    """Create a random model. `chair_logit` is added to the third class's bias."""
    torch.manual_seed(0)
    network = Vote2Cap(config, Vocabulary.from_sentences([SENTENCE]) if config.captioner else None)
    perturb_weights(network)
    class_count = len(config.classes) if hasattr(config, "classes") else 18
    for tensor in network.state_dict().values():
        if tensor.shape == (class_count + 1,):
            tensor[-1] -= 2  # the bias of "no object", so that some objects are detected
            tensor[2] += chair_logit
    return network.eval()


def write_model(directory, network):
    save_model(network, path := directory / "model", {})
    objects = vote2cap.load(path).describe_cloud(np.load("cloud.npy"), beams=2)
    assert objects, f"{path} detects no objects"
    names = "center", "size", "label", "score", "caption"
    write_expected(path, [{name: getattr(item, name) for name in names} for item in objects])


def write_paper_model(directory):
    write_model(directory, create_network(create_config()))


def add_object_captioner(config, **options):
    objects = model_config.ObjectsConfig(width=8, sentence_layers=1, **options)
    captioner = replace(config.captioner, objects=objects)
    return replace(config, captioner=captioner, decoding=model_config.Decoding(samples=4))


def write_object_model(directory):
    from vote2cap.metrics.cider import CiderD

    network = create_network(add_object_captioner(create_config()))
    network.ngram_weights = CiderD([[[2, 4, 5, 3]], [[2, 4, 6, 3]]]).weights
    write_model(directory, network)


def write_voxel_model(directory):
    config = add_object_captioner(create_config(), pointer=True)
    voxels = model_config.VoxelsConfig(0.2, (4, 4, 4), (1, 1, 1), (1,), candidates=8)
    detector = replace(config.detector, voxels=voxels, decoder_layers=1)
    write_model(directory, create_network(replace(config, detector=detector)))


def write_answering_model(directory):
    from vote2cap.vlm.config import BridgeConfig
    from vote2cap.vlm.interface import Points, Prompt
    from vote2cap.vlm.model import Assistant, load

    # Format 1 read class probabilities after per-class NMS, and format 2 reads one-hot labels after
    # NMS across classes. The two agree if every detection is certain of the same class.
    network = create_network(replace(create_config(), captioner=None), chair_logit=20)
    config = BridgeConfig("language_model", width=8, heads=2, layers=1, max_tokens=6)
    assistant = Assistant(network, config, torch.device("cpu"))
    perturb_weights(assistant.bridge)
    (path := directory / "answering_model").mkdir()
    assistant.save(path, {})

    assistant, outputs, cloud = load(path), [], np.load("cloud.npy")
    assistant.bridge.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    # One colour, because format 1 took the lower median of a box's colours.
    xyz, rgb = cloud[:, :3].copy(), np.full((len(cloud), 3), (200, 40, 90), np.uint8)
    prompt = Prompt("is there a chair", position=np.ones(3), heading=1.0)
    (answer,) = assistant.answer(Points("room", xyz, rgb, xyz, None), [prompt])
    (output,) = outputs
    embeddings = output.sum(2) if torch.is_tensor(output) else output.gist + output.manner
    write_expected(path, {"answer": answer, "embeddings": embeddings.tolist()})


if __name__ == "__main__":
    for name in sys.argv[2:]:
        globals()[f"write_{name}"](Path(sys.argv[1]))
