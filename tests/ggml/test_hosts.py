"""The plug-in in llama.cpp's own programs, against the same programs without it."""

import json
import os
import random
import re
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import hosts

from harness import gguf, smollm2
from harness.context import ROOT, call, cmake_build
from harness.random_models import MODELS

TEXT = ROOT / "docs" / "architecture.md"


def smollm(*steps: str) -> Path:
    return smollm2.model(hosts.PEERS, hosts.native().program("llama-quantize"), *steps)


def stories() -> Path:
    if "LLMCORE_DATA" not in os.environ:
        raise unittest.SkipTest("stories260K comes from LLMCORE_DATA, which is not set")
    return Path(os.environ["LLMCORE_DATA"]) / "quant" / "real" / "stories260K-mixed.gguf"


@dataclass
class Run:
    log: str

    @property
    def peak_bytes(self) -> int:
        return 1024 * int(re.search(r"peak KiB: (\d+)", self.log)[1])

    @property
    def notes(self) -> list[str]:
        return re.findall(r"llmcore: (.*)", self.log)

    @property
    def divergence(self) -> tuple[float, ...]:
        """The mean KL divergence, and its standard error."""
        return tuple(map(float, re.search(r"Mean +KLD: +(\S+) ± +(\S+)", self.log).groups()))


class InEachHost:
    def setUp(self) -> None:
        self.host = self.make_host()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def finish(self, program: str, *arguments: object, plugin: str | None, gpu: str = "") -> Run:
        """Under GNU time: a child of this process would inherit its peak of memory."""
        timed = ("time", "--format", "peak KiB: %M")
        process = self.host.start(
            program, *arguments, plugin=plugin, output=subprocess.PIPE, gpu=gpu, under=timed
        )
        log, _ = process.communicate()
        self.assertEqual(process.returncode, 0, log[-3000:])
        return Run(log)

    def perplexity(self, model: Path, *options: object, plugin: str | None) -> Run:
        """Saves its logits, or with --kl-divergence compares with those saved."""
        fixed = ["-m", model, "-f", TEXT, "--kl-divergence-base", self.folder / "logits", "--no-warmup"]
        fixed += ["-c", 128, "-b", 256, "-t", 1, *self.options]
        return self.finish("llama-perplexity", *fixed, *options, plugin=plugin)

    def compared(self, model: Path, *options: object, plugin: str | None) -> Run:
        """On a busy machine llama.cpp may exit before its logging thread has printed the result."""
        runs = (self.perplexity(model, "--kl-divergence", *options, plugin=plugin) for _ in range(5))
        return next(run for run in runs if "Maximum KLD" in run.log)

    def expect_as_close_as_stock(self, model: Path, *options: object) -> float:
        """Both are compared with the same weights on F32 inputs."""
        exact = self.folder / "exact.gguf"
        call(hosts.native().program("llama-quantize"), "--allow-requantize", model, exact, "F32")
        self.perplexity(exact, *options, plugin=None)
        stock, stock_error = self.compared(model, *options, plugin=None).divergence
        run = self.compared(model, *options, plugin=self.host.plugin)
        [note] = run.notes
        self.assertIn("took over", note)
        ours, error = run.divergence
        print(f"KL divergence {ours} ± {error}, stock {stock} ± {stock_error}", end=" ", flush=True)
        self.assertLessEqual(ours, stock + 3 * (error**2 + stock_error**2) ** 0.5)
        return ours

    def test_operations(self) -> None:
        folder = ROOT / "build" / "ggml" / f"tests-{self.host.name}"
        libraries = f"-DCMAKE_LIBRARY_PATH={self.host.folder / 'bin'};{self.host.folder / 'lib'}"
        options = ("-DCMAKE_BUILD_TYPE=None", f"-DGGML_HEADERS={self.host.headers}", libraries)
        cmake_build(ROOT / "tests" / "ggml", folder, "test_operations", *options)
        call("env", f"GGML_BACKEND_PATH={self.host.plugin}", folder / "test_operations", "--gtest_brief=1")

    def test_stories(self) -> None:
        self.expect_as_close_as_stock(stories())

    def test_smollm2(self) -> None:
        for name in self.types:
            with self.subTest(name):
                self.expect_as_close_as_stock(smollm(name))

    def test_experts(self) -> None:
        path = self.folder / "experts.gguf"
        tokenizer = {
            k: v
            for k, v in smollm2.metadata(smollm2.download(hosts.PEERS)).items()
            if k.startswith("tokenizer")
        }
        shape = {"layers": 2, "width": 256, "hidden": 256, "key_heads": 2, "experts": 6, "experts_used": 2}
        replace(MODELS["experts"], deviation=0.06, **shape).write(path, tokenizer)
        self.expect_as_close_as_stock(path)

    def test_lora(self) -> None:
        generator = random.Random(1)
        shapes = {"attn_q": (64, 64), "ffn_gate": (64, 172), "ffn_down": (172, 64)}
        tensors = [
            gguf.floats(
                f"blk.{layer}.{name}.weight.lora_{half}",
                extents,
                [generator.gauss(0, 0.1) for _ in range(4 * size)],
            )
            for layer in range(5)
            for name, (columns, rows) in shapes.items()
            for half, extents, size in (("a", (columns, 4), columns), ("b", (4, rows), rows))
        ]
        metadata = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
        gguf.write(self.folder / "lora.gguf", metadata, tensors)
        adapted = self.expect_as_close_as_stock(stories(), "--lora", self.folder / "lora.gguf")
        without = self.compared(stories(), plugin=self.host.plugin)
        self.assertGreater(without.divergence[0], 20 * adapted)

    def test_threads_and_mapping_change_no_logit(self) -> None:
        logits = set()
        for options in (("-t", 1), ("-t", 2), ("-t", 5), self.host.no_mapping):
            run = self.perplexity(stories(), "-fa", "off", *options, plugin=self.host.plugin)
            self.assertIn("took over", run.notes[0])
            logits.add((self.folder / "logits").read_bytes())
        self.assertEqual(len(logits), 1)

    def test_memory(self) -> None:
        """Stock llama.cpp without repacking holds the file once, and its own buffers."""
        model = smollm("Q4_0")
        # Read afresh, as users' models are, the file is cached and mapped in pieces of up to 2 MiB.
        with model.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for options in ((), self.host.no_mapping):
            brief = ("-c", 16, "-b", 16, "--chunks", 1, *options)
            plain = self.perplexity(model, *brief, "--no-repack", plugin=None)
            ours = self.perplexity(model, *brief, plugin=self.host.plugin)
            self.assertIn("took over", ours.notes[0])
            print(f"peak {ours.peak_bytes >> 20} MiB, plain {plain.peak_bytes >> 20}", end=" ", flush=True)
            room = max(model.stat().st_size // 4, self.read_buffer_bytes if options else 0)
            self.assertLessEqual(ours.peak_bytes, plain.peak_bytes + room, options)

    def test_another_versions_plugin_changes_nothing(self) -> None:
        other = hosts.conda() if self.host.name == "native" else hosts.native()
        self.perplexity(stories(), plugin=None)
        stock = (self.folder / "logits").read_bytes()
        [note] = self.perplexity(stories(), plugin=other.plugin).notes
        self.assertRegex(note, r"not used: it was built for ggml [\d.]+, and this is ggml [\d.]+")
        self.assertEqual((self.folder / "logits").read_bytes(), stock)

    @contextmanager
    def server(self, *options: object) -> Iterator[Callable[[str], str]]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def complete(prompt: str) -> str:
            request = {"prompt": prompt, "n_predict": 4, "temperature": 0, "cache_prompt": False}
            with opener.open(f"http://127.0.0.1:{port}/completion", json.dumps(request).encode()) as reply:
                return json.load(reply)["content"]

        def is_ready() -> bool:
            with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/health"):
                return True
            return False

        with (self.folder / "log").open("w") as log:
            options = ("--host", "127.0.0.1", "--port", port, "-c", 1024, "-t", 2, *options)
            process = self.host.start("llama-server", *options, plugin=self.host.plugin, output=log)
        try:
            while not is_ready():
                self.assertIsNone(process.poll(), (self.folder / "log").read_text())
                time.sleep(0.1)
            yield complete
        finally:
            process.terminate()
            process.wait()

    def test_parallel_slots_with_a_second_model(self) -> None:
        answers = {
            "one, two, three, four,": " five, six,",
            "January, February, March, April,": " May, June,",
            "A, B, C, D,": " E, F,",
        }
        draft = ("-md", smollm("Q4_0"), "--spec-type", "draft-simple")
        with self.server("-m", smollm("Q8_0"), "-np", 3, *draft) as complete, ThreadPoolExecutor(3) as pool:
            self.assertEqual(list(pool.map(complete, answers)), list(answers.values()))
        self.assertEqual((self.folder / "log").read_text(errors="replace").count("llmcore: took over"), 2)


class Native(InEachHost, unittest.TestCase):
    make_host = staticmethod(hosts.native)
    types = ("Q4_0", "Q4_K_M", "Q8_0", "BF16")
    options = ("--chunks", 8)
    read_buffer_bytes = 0


class Conda(InEachHost, unittest.TestCase):
    """Its own products are slow."""

    make_host = staticmethod(hosts.conda)
    types = ("Q4_0",)
    # From 32 tokens on it would hand products to MKL, on F32 inputs.
    options = ("--chunks", 2, "-ub", 16)
    #: A buffer of its own that a plain run lacks: without mapping, it keeps room for the largest tensor that
    #: it has read for a plug-in, here the embedding in Q8_0, until loading ends.
    read_buffer_bytes = 49152 * 576 // 32 * 34

    def test_a_gpu_keeps_its_weights(self) -> None:
        devices = self.finish("llama-perplexity", "--list-devices", plugin=None, gpu="0")
        if "Vulkan0" not in devices.log:
            self.skipTest("there is no Vulkan device")
        for layers in (99, 2):
            options = ("-m", stories(), "-f", TEXT, "-c", 128, "-ngl", layers)
            # The line comes before the GPU starts to work, which takes a software one minutes.
            with self.host.start(
                "llama-perplexity", *options, plugin=self.host.plugin, output=subprocess.PIPE, gpu="0"
            ) as process:
                note = next((line for line in process.stdout if "llmcore:" in line), "")
                process.kill()
            self.assertIn("took no weights", note)

    def test_headers_of_another_source_change_nothing(self) -> None:
        plugin = call(ROOT / "tools" / "ggml" / "build", self.wrong_source(), self.host.folder).splitlines()[
            -1
        ]
        [note] = self.perplexity(stories(), plugin=plugin).notes
        self.assertIn("not used: it was built from another source", note)

    def wrong_source(self) -> Path:
        """With one more entry in a table, and the same number for the interface."""
        source = ROOT / "build" / "ggml" / "wrong-source"
        for name in ("include/ggml.h", "src/ggml-impl.h", "src/ggml-backend-impl.h"):
            text = (self.host.source / "ggml" / name).read_text()
            (source / "ggml" / name).parent.mkdir(parents=True, exist_ok=True)
            (source / "ggml" / name).write_text(
                text.replace("ggml_backend_buffer_i {", "ggml_backend_buffer_i { void* added;")
            )
        return source
