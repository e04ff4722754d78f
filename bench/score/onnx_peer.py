"""A sentence model on ONNX Runtime, with one thread: a cached context, and candidates as a prefix tree."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

Floats = NDArray[np.float32]
Ids = tuple[int, ...]

UNKNOWN, BOS = 1, 2
MASKED = -1e9


@dataclass(frozen=True)
class ModelFile:
    path: Path
    config: dict[str, Any]
    tokens: list[str]
    entries: dict[str, Any]
    data_start: int

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(length))
        metadata = entries.pop("__metadata__")
        return cls(path, json.loads(metadata["config"]), json.loads(metadata["vocab"]), entries, 8 + length)

    def weights(self, name: str) -> Floats:
        entry = self.entries[name]
        dtype = {"F32": "<f4", "F16": "<f2", "I8": "i1"}[entry["dtype"]]
        start = self.data_start + entry["data_offsets"][0]
        stored = np.fromfile(self.path, dtype, int(np.prod(entry["shape"])), offset=start)
        values: Floats = stored.reshape(entry["shape"]).astype(np.float32)
        return values * self.weights(f"{name}.scale")[:, None] if dtype == "i1" else values

    @property
    def cache_names(self) -> list[str]:
        return [f"{kind}{layer}" for layer in range(self.config["n_layer"]) for kind in "kv"]

    def cache_shape(self, positions: int | str) -> list[Any]:
        return [self.config["n_head"], positions, self.config["n_embd"] // self.config["n_head"]]


class GraphBuilder:
    """Runs the tokens `ids` at `positions` under `mask`, after the cached keys and values. Of the rows in
    `keep`, it gives the log-probability of each of `targets` after the matching one of `rows`."""

    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype, order="C"), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def parameter(self, name: str) -> str:
        return self.constant(self.model.weights(name))

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: str | float | list[int]) -> str:
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], None, None, None, None, **attributes))
        return output

    def norm(self, x: str, name: str) -> str:
        gain, bias = self.parameter(f"{name}.weight"), self.parameter(f"{name}.bias")
        return self.op("LayerNormalization", x, gain, bias, epsilon=1e-5)

    def linear(self, x: str, name: str) -> str:
        product = self.op("MatMul", x, self.constant(self.model.weights(f"{name}.weight").T))
        return self.op("Add", product, self.parameter(f"{name}.bias"))

    def attention(self, qkv: str, layer: int) -> str:
        heads, width = self.model.config["n_head"], self.model.config["n_embd"]
        split = self.op("Reshape", qkv, self.integers(-1, 3 * heads, width // heads))
        by_head = self.op("Transpose", split, perm=[1, 0, 2])
        q, k, v = (f"{part}_of_layer{layer}" for part in "qkv")
        self.nodes.append(helper.make_node("Split", [by_head], [q, k, v], axis=0, num_outputs=3))
        keys = self.op("Concat", f"k{layer}", k, axis=1, output=f"new_k{layer}")
        values = self.op("Concat", f"v{layer}", v, axis=1, output=f"new_v{layer}")
        products = self.op("MatMul", q, self.op("Transpose", keys, perm=[0, 2, 1]))
        scaled = self.op("Mul", products, self.constant((width // heads) ** -0.5))
        mixed = self.op("MatMul", self.op("Softmax", self.op("Add", scaled, "mask")), values)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), self.integers(-1, width))

    def block(self, x: str, layer: int) -> str:
        name = f"blocks.{layer}"
        mixed = self.attention(self.linear(self.norm(x, f"{name}.ln1"), f"{name}.qkv"), layer)
        x = self.op("Add", x, self.linear(mixed, f"{name}.proj"))
        form = "tanh" if self.model.config.get("gelu_tanh") else "none"
        inner = self.op("Gelu", self.linear(self.norm(x, f"{name}.ln2"), f"{name}.fc"), approximate=form)
        return self.op("Add", x, self.linear(inner, f"{name}.out"))

    def head(self, hidden: str, embeddings: str) -> None:
        if self.model.config.get("self_normalized"):
            pairs = self.op(
                "Mul", self.op("Gather", hidden, "rows"), self.op("Gather", embeddings, "targets")
            )
            self.op("ReduceSum", pairs, self.integers(1), keepdims=0, output="terms")
            return
        logits = self.op("MatMul", hidden, self.constant(self.model.weights("tok.weight").T))
        flat = self.op("Reshape", self.op("LogSoftmax", logits), self.integers(-1))
        starts = self.op("Mul", "rows", self.integers(self.model.config["vocab"]))
        self.op("Gather", flat, self.op("Add", starts, "targets"), output="terms")

    def build(self) -> onnx.ModelProto:
        embeddings = self.parameter("tok.weight")
        positions = self.op("Gather", self.parameter("pos.weight"), "positions")
        x = self.op("Add", self.op("Gather", embeddings, "ids"), positions)
        for layer in range(self.model.config["n_layer"]):
            x = self.block(x, layer)
        self.head(self.op("Gather", self.norm(x, "ln_f"), "keep"), embeddings)

        value, real = helper.make_tensor_value_info, TensorProto.FLOAT
        lists = {"ids": "new", "positions": "new", "keep": "kept", "rows": "asked", "targets": "asked"}
        inputs = [value(name, TensorProto.INT64, [length]) for name, length in lists.items()]
        inputs.append(value("mask", real, ["new", "all"]))
        outputs = [value("terms", real, ["asked"])]
        for name in self.model.cache_names:
            inputs.append(value(name, real, self.model.cache_shape("old")))
            outputs.append(value(f"new_{name}", real, self.model.cache_shape("all")))
        graph = helper.make_graph(self.nodes, "scorer", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def graph_path(model: ModelFile, mode: str) -> Path:
    """The graph with weights in f32, u8 or s8, which is written beside the model on first use."""
    path = model.path.with_suffix(f".{mode}.onnx")
    if path.exists() and path.stat().st_mtime >= model.path.stat().st_mtime:
        return path
    unfinished = path.with_suffix(".unfinished.onnx")
    if mode == "f32":
        onnx.save(GraphBuilder(model).build(), unfinished)
    else:
        logging.disable(logging.WARNING)
        quantize_dynamic(
            graph_path(model, "f32"),
            unfinished,
            op_types_to_quantize=["MatMul"],
            per_channel=mode == "s8",
            weight_type=QuantType.QInt8 if mode == "s8" else QuantType.QUInt8,
            extra_options={"MatMulConstBOnly": True},
        )
    return unfinished.replace(path)


class OnnxScorer:
    def __init__(self, model: ModelFile, mode: str) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            graph_path(model, mode), options, ["CPUExecutionProvider"]
        )
        self.model = model
        self.ids = {token: i for i, token in enumerate(model.tokens)}
        self.empty_cache = {name: np.zeros(model.cache_shape(0), np.float32) for name in model.cache_names}
        self.cached_ids: Ids = ()
        self.cache = self.empty_cache
        self.seconds = 0.0

    def score(self, context: str, texts: Sequence[str]) -> tuple[list[float], float]:
        """The scores, and the seconds spent inside ONNX Runtime: Python's share is not held against it."""
        self.seconds = 0.0
        window = self.model.config["context"]
        tails = [self._encode(text)[-(window - 1) :] for text in texts]
        lead_in = (BOS, *self._encode(context))[-(window - max(map(len, tails))) :]
        self._cache(lead_in[:-1])
        terms = iter(self._run_tree(lead_in, tails))
        return [sum(float(next(terms)) for _ in tail) for tail in tails], self.seconds

    def _encode(self, text: str) -> Ids:
        return tuple(self.ids.get(character, UNKNOWN) for character in text)

    def _cache(self, ids: Ids) -> None:
        if ids == self.cached_ids:
            return
        self.cached_ids, self.cache = ids, self.empty_cache
        if ids:
            mask = np.triu(np.full((len(ids), len(ids)), MASKED, np.float32), 1)
            names = [f"new_{name}" for name in self.cache]
            tensors = self._run(
                names, mask, ids=ids, positions=range(len(ids)), keep=[0], rows=[0], targets=[0]
            )
            self.cache = dict(zip(self.cache, tensors, strict=True))

    def _run_tree(self, lead_in: Ids, tails: Sequence[Ids]) -> Floats:
        prefixes = [tail[:length] for tail in tails for length in range(len(tail))]
        nodes = {prefix: row for row, prefix in enumerate(dict.fromkeys(prefixes))}
        old = len(self.cached_ids)
        mask = np.full((len(nodes), old + len(nodes)), MASKED, np.float32)
        mask[:, :old] = 0
        for prefix, row in nodes.items():
            mask[row, [old + nodes[prefix[:length]] for length in range(len(prefix) + 1)]] = 0
        return self._run(
            ["terms"],
            mask,
            ids=[(lead_in + prefix)[-1] for prefix in nodes],
            positions=[old + len(prefix) for prefix in nodes],
            keep=range(len(nodes)),
            rows=[nodes[prefix] for prefix in prefixes],
            targets=[token for tail in tails for token in tail],
        )[0]

    def _run(self, outputs: list[str], mask: Floats, **lists: Sequence[int]) -> list[Floats]:
        inputs = {name: np.array(values, np.int64) for name, values in lists.items()}
        feed = {**inputs, **self.cache, "mask": mask}
        start = time.perf_counter()
        results: list[Floats] = self.session.run(outputs, feed)
        self.seconds += time.perf_counter() - start
        return results
