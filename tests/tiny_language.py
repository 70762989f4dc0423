"""Tiny randomly initialized language models, so that tests download nothing."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_CORPUS = "what color is the how many are there red green blue box object describe this one two"


def _train_tokeniser(**special_tokens):
    tokeniser = Tokenizer(models.BPE())
    tokeniser.pre_tokenizer = pre_tokenizers.ByteLevel(False)
    tokeniser.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False
    )
    tokeniser.train_from_iterator([_CORPUS, *_CORPUS.split()], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser, **special_tokens)


def write_language_model(directory, model_type="llama", **overrides):
    """Save a one-layer causal language model, and return its directory as a string."""
    torch.manual_seed(0)
    tokeniser = _train_tokeniser(eos_token="<end>")
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokeniser), hidden_size=64, intermediate_size=64,
        num_attention_heads=2, initializer_range=0.15, **{"num_hidden_layers": 1} | overrides,
    )  # fmt: skip
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokeniser.save_pretrained(directory)
    return str(directory)


def write_sentence_encoder(directory):
    """Save a one-layer BERT, and return its directory as a string."""
    torch.manual_seed(0)
    tokeniser = _train_tokeniser(pad_token="<end>")
    config = transformers.BertConfig(
        vocab_size=len(tokeniser), hidden_size=32, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2,
    )  # fmt: skip
    transformers.BertModel(config).save_pretrained(directory)
    tokeniser.save_pretrained(directory)
    return str(directory)
