"""Fetches a small BERT or Llama model and writes it in llama.cpp's format: to_gguf.py MODEL FOLDER.

It runs in the model tools' own environment. llama.cpp's converter is not packaged, and would bring PyTorch.
"""

import json
import shutil
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def describe_bert(writer, config, vocabulary, special):
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_tokenizer_model("bert")
    # llama.cpp marks the starts of words, where WordPiece marks their continuations.
    writer.add_token_list(
        [token if token in special else token[2:] if token.startswith("##") else f"▁{token}" for token in vocabulary]
    )


def describe_llama(writer, config, vocabulary):
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_add_bos_token(False)


def interleave_rotary_halves(weight, heads):
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def convert(source, target):
    config = json.loads((source / "config.json").read_text())
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    vocabulary = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    is_bert = config["model_type"] == "bert"

    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    if is_bert:
        describe_bert(writer, config, vocabulary, special)
    else:
        describe_llama(writer, config, vocabulary)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in vocabulary]
    )
    gguf.SpecialVocab(source, load_merges=not is_bert).add_to_gguf(writer, quiet=True)

    architecture = gguf.MODEL_ARCH.BERT if is_bert else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, stored in load_file(source / "model.safetensors").items():
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        tensor, quantised = stored.astype(numpy.float32), None
        if name.endswith("q_proj.weight"):
            tensor = interleave_rotary_halves(tensor, config["num_attention_heads"])
        if name.endswith("k_proj.weight"):
            tensor = interleave_rotary_halves(tensor, config["num_key_value_heads"])
        if not is_bert and tensor.ndim == 2:
            quantised = gguf.GGMLQuantizationType.Q8_0
            tensor = gguf.quantize(tensor, quantised)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor, raw_dtype=quantised)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    snapshot = Path(snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    folder = Path(sys.argv[2])
    convert(snapshot, folder / "model.gguf")
    shutil.copy(snapshot / "tokenizer.json", folder)
