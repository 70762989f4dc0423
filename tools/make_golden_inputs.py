"""Train and save the models in tests/golden/inputs.

    PYTHONPATH=tests python tools/make_golden_inputs.py

The weights depend on the processor, so record the golden outputs again afterwards.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from golden_scenarios import INPUT_DIRECTORY, create_project, get_output_directory
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

# Frequent in the reference answers, so that an untrained language model scores above zero.
WORDS = (
    "<end> <unk> . the a is it there to of in room next left right wall yes no 1 2 3 one two "
    "chair table bed sofa desk cabinet red green blue white black brown"
)


def train_captioning_model(directory: Path, output_directory: Path) -> None:
    """Overfit the paper's model to the training and validation rooms, for scores above zero."""
    project = create_project(directory, "simple_rooms")
    project.make("rooms")
    raw = shutil.copytree(get_output_directory(project, "rooms"), directory / "data/raw")
    train, val = (raw / f"scannetv2_{split}.txt" for split in ("train", "val"))
    train.write_text(train.read_text() + val.read_text())
    train, val = (raw / f"ScanRefer_filtered_{split}.json" for split in ("train", "val"))
    train.write_text(json.dumps(json.loads(train.read_text()) + json.loads(val.read_text())))
    project.set(source="scannet", datasets=["scanrefer"], raw={"allow_overlap": True})
    for stage, epochs in (("pretrain", 700), ("mle", 300)):
        changes = {"epochs": epochs, "batch_size": 4, "learning_rate": 5e-3, "optimiser": "muon"}
        changes |= {"augment.mirror": False}
        project.set(**{f"{stage}.{key}": value for key, value in changes.items()})
    project.set(**{"mle.pretrained_learning_rate": 3e-4, "validation.decoders": [{"beams": 2}]})
    project.make("mle_scanrefer")
    ignored = shutil.ignore_patterns("curves", "stamp.json", "origin.json", ".*")
    shutil.copytree(
        get_output_directory(project, "mle"), output_directory, ignore=ignored, dirs_exist_ok=True
    )
    weights = load_file(weights_path := output_directory / "model.safetensors")
    save_file(
        {n: w.half() if w.is_floating_point() else w for n, w in weights.items()}, weights_path
    )


def save_text_models(output_directory: Path) -> None:
    """Save a causal language model and a sentence encoder, both with random weights."""
    vocabulary = {word: index for index, word in enumerate(WORDS.split())}
    tokeniser = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokeniser.pre_tokenizer = pre_tokenizers.Whitespace()
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokeniser, eos_token="<end>", pad_token="<end>"
    )
    sizes = {"vocab_size": len(vocabulary), "hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    for name, model in {
        "language_model": transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)),
        "sentence_encoder": transformers.BertModel(transformers.BertConfig(**sizes)),
    }.items():
        model.save_pretrained(output_directory / name)
        wrapped.save_pretrained(output_directory / name)


if __name__ == "__main__":
    save_text_models(INPUT_DIRECTORY)
    with tempfile.TemporaryDirectory() as scratch:
        train_captioning_model(Path(scratch) / "project", INPUT_DIRECTORY / "model")
