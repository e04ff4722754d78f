"""Language models of random blocks, in the types that llama-quantize gives each tensor."""

import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness import gguf
from harness.context import Context, note
from harness.gguf import Tensor, TensorType

#: `randbytes` gives less than 256 MiB at a time.
PIECE = 1 << 20


@dataclass(frozen=True)
class Blocks:
    type: TensorType
    #: Where a block's F16 scales are.
    scale_offsets: tuple[int, ...]
    #: About the deviation of the values, from random codes and scales of 1.
    deviation: float

    def random(self, generator: random.Random, deviation: float, size: int) -> bytes:
        """Each block has a sign of its own, so that the values have a mean of zero."""
        data = bytearray().join(generator.randbytes(min(PIECE, size - at)) for at in range(0, size, PIECE))
        step = self.type.block_bytes
        low, high = struct.pack("<e", deviation / self.deviation)
        signed = generator.randbytes(size // step).translate(bytes([high, high | 0x80]) * 128)
        for offset in self.scale_offsets:
            data[offset::step] = bytes([low]) * len(signed)
            data[offset + 1 :: step] = signed
        return bytes(data)


Q4_0 = Blocks(TensorType(2, 32, 18), (0,), 4.6)
Q8_0 = Blocks(TensorType(8, 32, 34), (0,), 74)
Q4_K = Blocks(TensorType(12, 256, 144), (0, 2), 300)
Q5_K = Blocks(TensorType(13, 256, 176), (0, 2), 630)
Q6_K = Blocks(TensorType(14, 256, 210), (208,), 1370)
IQ4_XS = Blocks(TensorType(23, 256, 136), (0,), 1250)


@dataclass(frozen=True)
class Model:
    """By default in the shape of Llama 3.2 1B, whose embedding is also its head."""

    usual: Blocks
    head: Blocks = Q6_K
    #: Q4_K_M keeps half of the layers' values and last products in Q6_K.
    mixed: bool = False
    values: Blocks | None = None
    layers: int = 16
    vocabulary: int = 128256
    width: int = 2048
    hidden: int = 8192
    key_heads: int = 8
    head_width: int = 64
    #: Whether it has a head apart from the embedding, as every model with experts does.
    untied: bool = False
    experts: int = 0
    experts_used: int = 8
    #: Of all weights but the embedding, whose own is 1. It then outweighs what the layers add to it, and each
    #: token goes to experts of its own.
    deviation: float = 0.005

    def quarter(self) -> "Model":
        return replace(self, layers=self.layers // 4, vocabulary=self.vocabulary // 4)

    def write(self, path: Path, tokenizer: dict[str, gguf.Value] | None = None) -> None:
        family = "qwen3moe" if self.experts else "llama"
        shape: dict[str, gguf.Value] = {
            "block_count": self.layers,
            "context_length": 8192,
            "vocab_size": self.vocabulary,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": self.width // self.head_width,
            "attention.head_count_kv": self.key_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }
        if self.experts:
            shape["expert_count"] = self.experts
            shape["expert_used_count"] = self.experts_used
            shape["expert_feed_forward_length"] = self.hidden
        metadata = {f"{family}.{key}": value for key, value in shape.items()}
        metadata |= {"general.architecture": family, **(tokenizer or {"tokenizer.ggml.model": "no_vocab"})}
        gguf.write(path, metadata, list(self._tensors()))

    def _tensors(self) -> Iterator[Tensor]:
        generator = random.Random(1)

        def matrix(name: str, blocks: Blocks, *extents: int, deviation: float = self.deviation) -> Tensor:
            return Tensor(
                f"{name}.weight", blocks.type, extents, partial(blocks.random, generator, deviation)
            )

        def norm(name: str, width: int) -> Tensor:
            return gguf.floats(f"{name}.weight", (width,), [1.0] * width)

        width, key_width = self.width, self.key_heads * self.head_width
        untied = self.untied or self.experts > 0
        embedding = self.usual if untied else self.head
        yield matrix("token_embd", embedding, width, self.vocabulary, deviation=1)
        yield norm("output_norm", width)
        if untied:
            yield matrix("output", self.head, width, self.vocabulary)
        for layer in range(self.layers):
            prefix = f"blk.{layer}"
            finer = Q6_K if self.mixed and layer % 2 == 0 else self.usual
            yield norm(f"{prefix}.attn_norm", width)
            yield matrix(f"{prefix}.attn_q", self.usual, width, width)
            yield matrix(f"{prefix}.attn_k", self.usual, width, key_width)
            yield matrix(f"{prefix}.attn_v", self.values or finer, width, key_width)
            yield matrix(f"{prefix}.attn_output", self.usual, width, width)
            yield norm(f"{prefix}.ffn_norm", width)
            suffix, stack = ("_exps", [self.experts]) if self.experts else ("", [])
            if self.experts:
                yield norm(f"{prefix}.attn_q_norm", self.head_width)
                yield norm(f"{prefix}.attn_k_norm", self.head_width)
                router = [generator.gauss(0, 0.02) for _ in range(width * self.experts)]
                yield gguf.floats(f"{prefix}.ffn_gate_inp.weight", (width, self.experts), router)
            yield matrix(f"{prefix}.ffn_gate{suffix}", self.usual, width, self.hidden, *stack)
            yield matrix(f"{prefix}.ffn_up{suffix}", self.usual, width, self.hidden, *stack)
            yield matrix(f"{prefix}.ffn_down{suffix}", finer, self.hidden, width, *stack)


MODELS = {
    "q4_0": Model(Q4_0),
    "q4_K_M": Model(Q4_K, mixed=True),
    "iq4_xs": Model(IQ4_XS, values=Q5_K),
    "q8_0": Model(Q8_0, head=Q8_0),
    # Q4_K_M in the shape of Granite 3 1B A400M, as a family that every peer knows.
    "experts": Model(Q4_K, mixed=True, layers=24, vocabulary=49152, width=1024, hidden=512, experts=32),
}
#: In the shape of Llama 3 8B, with every matrix in one type.
LARGE_MODELS = {
    f"8b-{name}": Model(blocks, head=blocks, layers=32, width=4096, hidden=14336, head_width=128, untied=True)
    for name, blocks in (("q4_0", Q4_0), ("q4_K", Q4_K))
}


def model_file(context: Context, name: str, quarter: bool) -> Path:
    path = context.peers / "models" / f"{name}{'-quarter' if quarter else ''}.gguf"
    if not path.exists():
        note(f"Writing {path}")
        model = (MODELS | LARGE_MODELS)[name]
        (model.quarter() if quarter else model).write(path)
    return path
