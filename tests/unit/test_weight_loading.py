"""Missing and unexpected keys, when a model is loaded or its weights are transferred."""

from dataclasses import replace

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from vote2cap import InputError
from vote2cap.model.checkpoints.storage import read_model, save_model
from vote2cap.model.checkpoints.transfer import transfer_weights
from vote2cap.model.network import Vote2Cap

KEY = "detector.decoder.norm.weight"


@pytest.fixture
def model():
    return Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)


def test_read_model_names_missing_and_unexpected_keys(model, tmp_path):
    save_model(model, tmp_path / "model", {})
    weights = load_file(path := tmp_path / "model/model.safetensors")
    weights["renamed"] = weights.pop(KEY)
    save_file(weights, path)
    with pytest.raises(
        InputError, match=rf"model\.safetensors.*Missing.*{KEY}.*Unexpected.*renamed"
    ):
        read_model(tmp_path / "model")


def test_transfer_names_a_missing_key_that_both_configs_define(model):
    start = tiny.to_stored_model(model)
    del start.weights[KEY]
    with pytest.raises(InputError, match=rf"missing keys \['{KEY}'\], unexpected keys \[\]"):
        transfer_weights(model, start)


def test_transfer_names_a_key_that_neither_config_defines(model):
    start = tiny.to_stored_model(model)
    start.weights["extra"] = torch.zeros(1)
    with pytest.raises(InputError, match=r"missing keys \[\], unexpected keys \['extra'\]"):
        transfer_weights(model, start)


@pytest.mark.parametrize("layer_count", [1, 3])
def test_transfer_accepts_keys_that_only_one_config_defines(model, layer_count):
    detector = replace(tiny.CONFIG.detector, decoder_layers=layer_count)
    start = tiny.to_stored_model(Vote2Cap(replace(tiny.CONFIG, detector=detector), tiny.VOCABULARY))
    start.weights[KEY].fill_(2)
    transfer_weights(model, start)
    assert (model.state_dict()[KEY] == 2).all()
