"""SmolLM2-135M-Instruct (Apache-2.0, by Hugging Face) as published, and converted to GGUF."""

import json
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import gguf
from harness.context import call
from harness.peers import python_with

NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def download(peers: Path) -> Path:
    """The model's folder, as published."""
    python = python_with(peers, "huggingface", "huggingface_hub")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    script = f"import huggingface_hub as hub; print(hub.snapshot_download({name!r}, allow_patterns={files}))"
    return Path(call(python, "-c", script).splitlines()[-1])


def metadata(folder: Path) -> dict[str, gguf.Value]:
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [3 if index in special else 1 for index in range(len(vocabulary))],
        "tokenizer.ggml.merges": [
            m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]
        ],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
    }


def with_pairs_adjacent(data: bytes, rows: int, head_width: int = 64) -> bytes:
    """Hugging Face rotates value i of a head with value i + 32, and ggml with its neighbour."""
    size = len(data) // rows
    order = (
        row - row % head_width + row % head_width // 2 + row % 2 * head_width // 2 for row in range(rows)
    )
    return b"".join(data[row * size : (row + 1) * size] for row in order)


def _given(data: bytes, _size: int) -> bytes:
    return data


def tensors(folder: Path) -> Iterator[gguf.Tensor]:
    file = memoryview((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", file)[0]
    for name, entry in json.loads(bytes(file[8:start])).items():
        if name == "__metadata__":
            continue
        assert entry["dtype"] == "BF16"
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        data: bytes = bytes(file[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
        if "attn_q" in name or "attn_k" in name:
            data = with_pairs_adjacent(data, entry["shape"][0])
        kind = gguf.BF16
        if len(entry["shape"]) == 1:
            kind, data = gguf.F32, b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
        yield gguf.Tensor(name, kind, tuple(reversed(entry["shape"])), partial(_given, data))


def model(peers: Path, quantize: Path, *steps: str) -> Path:
    """The file that the program `quantize` makes in `steps`, such as "Q4_0" and then "F32"."""
    path = peers / "models" / f"{'-'.join(('smollm2', *steps))}.gguf"
    if not path.exists() and not steps:
        folder = download(peers)
        gguf.write(path, metadata(folder), list(tensors(folder)))
    elif not path.exists():
        unfinished = path.with_suffix(".partial")
        call(quantize, "--allow-requantize", model(peers, quantize, *steps[:-1]), unfinished, steps[-1])
        unfinished.rename(path)
    return path
