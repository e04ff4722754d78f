"""Writes GGUF files for llama.cpp to run."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ALIGNMENT = 32
Value = bool | int | float | str | Sequence[int] | Sequence[str]


@dataclass(frozen=True)
class TensorType:
    number: int
    block_elements: int
    block_bytes: int


F32 = TensorType(0, 1, 4)
BF16 = TensorType(30, 1, 2)


@dataclass(frozen=True)
class Tensor:
    name: str
    type: TensorType
    #: Innermost first.
    extents: tuple[int, ...]
    #: Gives the bytes, from their count, when it is their turn.
    content: Callable[[int], bytes]

    @property
    def size(self) -> int:
        return math.prod(self.extents) // self.type.block_elements * self.type.block_bytes


def floats(name: str, extents: tuple[int, ...], values: Sequence[float]) -> Tensor:
    return Tensor(name, F32, extents, lambda _: struct.pack(f"<{len(values)}f", *values))


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value: Value) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, float):
        return struct.pack("<If", 6, value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    items = b"".join(_string(item) if isinstance(item, str) else struct.pack("<i", item) for item in value)
    return struct.pack("<IIQ", 9, 8 if isinstance(value[0], str) else 5, len(value)) + items


def write(path: Path, metadata: Mapping[str, Value], tensors: Sequence[Tensor]) -> None:
    """The file appears only when it is whole."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(_string(key) + _typed(value) for key, value in metadata.items())
    offset = 0
    for tensor in tensors:
        axes = len(tensor.extents)
        header += _string(tensor.name) + struct.pack(
            f"<I{axes}QIQ", axes, *tensor.extents, tensor.type.number, offset
        )
        offset += tensor.size + -tensor.size % ALIGNMENT
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for tensor in tensors:
            file.write(tensor.content(tensor.size))
            file.write(bytes(-tensor.size % ALIGNMENT))
    partial.rename(path)
