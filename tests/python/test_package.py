"""The installed Python package, against the fixtures' golden data and gguf-py."""

import gc
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import llmcore
import mypy.api
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BLOCKS = FIXTURES / "quant" / "blocks.gguf"


def same_bits(a, b):
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def test_files_give_the_golden_values():
    file = llmcore.open(BLOCKS)
    names = [name for name in file if not name.endswith(".expected")]
    assert len(names) == 30 == len(file) // 2
    for name in names:
        golden = file.blocks(f"{name}.expected").view(np.float32)
        assert same_bits(file[name], golden), name
        assert same_bits(llmcore.dequantize(file.blocks(name), file.type(name)), golden), name


def test_dequantize_gives_the_bits_of_gguf_py():
    file, compared = llmcore.open(BLOCKS), 0
    for kind in gguf.GGMLQuantizationType:
        name = next((name for name in file if name.lower() == kind.name.lower()), None)
        if name is None:
            continue
        blocks = np.stack([file.blocks(name)] * 2)
        try:
            with np.errstate(all="ignore"):
                expected = gguf.dequantize(blocks, kind)
        except NotImplementedError:
            continue
        assert same_bits(llmcore.dequantize(blocks, kind), expected), name
        compared += 1
    assert compared >= 24


def test_it_takes_the_tensors_of_gguf_pys_reader():
    for tensor in gguf.GGUFReader(FIXTURES / "quant" / "random.gguf").tensors:
        assert same_bits(llmcore.dequantize(tensor.data, tensor.tensor_type), np.float32(tensor.data))


def test_blocks_are_not_copied_and_keep_their_file():
    file = llmcore.open(BLOCKS)
    blocks, expected = file.blocks("q4_0"), file["q4_0"]
    assert np.shares_memory(blocks, file.blocks("q4_0")) and not blocks.flags.writeable
    del file
    gc.collect()
    assert same_bits(llmcore.dequantize(blocks, "q4_0"), expected)
    assert same_bits(llmcore.dequantize(blocks[::2, :36], "q4_0"), expected[::2, :64].copy())


def test_quantize_inverts_dequantize_for_each_way_to_name_a_format():
    values = np.tile(np.arange(-8, 8), (3, 2, 4)) / 4
    for name in ("q4_0", "Q4_0", 2, gguf.GGMLQuantizationType.Q4_0):
        blocks = llmcore.quantize(values, name, importances=np.ones(64), threads=2)
        assert blocks.shape == (3, 2, 36)
        assert np.array_equal(gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_0), values)
    path = FIXTURES / "quant" / "nf4.json"
    layout = json.loads(path.read_text())
    values = np.float32(layout["codebook"] * 4)
    for named in (path, str(path), layout, path.read_text()):
        assert np.array_equal(llmcore.dequantize(llmcore.quantize(values, named), named), values)


@pytest.mark.parametrize("family", ["gptq-v1-4bit-actorder", "bnb-nf4-nested", "fp8-block"])
def test_a_quantized_folder_gives_its_weights(family):
    folder = FIXTURES / "checkpoints" / family
    file, golden = llmcore.open(folder), llmcore.open(folder / "expected.safetensors")
    assert len(golden) > 0
    for name in golden:
        assert np.array_equal(file[name], golden[name])
        assert file.shape(name) == golden[name].shape
        ones = np.ones(file.shape(name)[-1])
        np.testing.assert_allclose(
            llmcore.Backend().prepare(file, name).matmul(ones, "exact"), golden[name] @ ones, atol=1e-4
        )


def test_other_threads_run_during_work():
    values = np.random.default_rng(1).normal(size=(2048, 4096)).astype(np.float32)
    ticks, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1000)  # A thread now loses the lock only by releasing it.
    try:
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(lambda: (llmcore.quantize(values, "q4_K"), len(ticks)))
            ticks.append(0)
            assert work.result()[1] == 1
    finally:
        sys.setswitchinterval(interval)


def test_products():
    file = llmcore.open(FIXTURES / "quant" / "random.gguf")
    weights = file.blocks("output.weight").view(np.float16).astype(np.float64)
    x = np.random.default_rng(1).normal(size=(2, 3, 256))
    backend = llmcore.Backend("cpu", threads=2)
    for matrix in (
        backend.prepare(file, "output.weight"),
        backend.prepare(file.blocks("output.weight"), "f16"),
    ):
        assert matrix.shape == (16, 256)
        np.testing.assert_allclose(matrix.matmul(x, "exact"), x @ weights.T, atol=1e-4)
    unaligned = np.frombuffer(b"." + np.float32(x).tobytes(), np.float32, offset=1).reshape(x.shape)
    np.testing.assert_allclose(matrix.matmul(unaligned, "exact"), x @ weights.T, atol=1e-4)
    with pytest.raises(ValueError, match="256"):
        matrix.matmul(np.ones((2, 128)))


def test_threads_may_share_a_scorer():
    scorer = llmcore.Scorer(FIXTURES / "scorer" / "families" / "llama.gguf", precision="exact")
    cases = [json.loads(line) for line in (FIXTURES / "scorer" / "families" / "llama.jsonl").open()] * 8
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda case: scorer.score_ids(np.array(case["context_ids"]), case["ids"]), cases)
    for case, scores in zip(cases, results, strict=True):
        np.testing.assert_allclose(scores, case["scores"], atol=1e-3)
    assert scorer.next_log_probabilities([32])[29] == pytest.approx(-4.40107, abs=1e-3)
    demo = llmcore.Scorer(FIXTURES / "scorer" / "demo.safetensors")
    assert demo.score("It is hard to ", ["recognize speech"])[0] == pytest.approx(-16.80, abs=0.01)


def test_drafts():
    memory = llmcore.DraftMemory(50257, 1 << 20)
    memory.remember([], [11, 22, 33, 44, 55])
    table = llmcore.DraftTable(FIXTURES / "draft" / "o4-pruned.bin")
    drafter = llmcore.Drafter(table, memory=memory, max_tokens=1, theta=0)
    drafter.append([40794])
    assert drafter.draft()[0::2] == ([2002], [-1])
    drafter.truncate(0)
    drafter.append([11, 22, 33, 44])
    assert drafter.draft()[0] == [55]


def test_engram():
    case = json.loads((FIXTURES / "engram" / "tiny.json").read_text())["case"]
    engram = llmcore.EngramModel(FIXTURES / "engram" / "tiny.gguf")
    ids = engram.hasher.hash(case["tokens"], case["mask"])
    assert ids.reshape(40, -1).tolist() == case["row_ids"]
    alone = llmcore.EngramHasher(FIXTURES / "engram" / "tiny.json")
    assert np.array_equal(alone.hash(np.array(case["tokens"]), np.array(case["mask"], bool)), ids)
    golden = np.fromfile(FIXTURES / "engram" / "tiny_values_bf16.bin", np.uint16).astype(np.uint32) << 16
    assert same_bits(engram.read(ids[[0, 4, 5]]).ravel(), golden.view(np.float32))
    with pytest.raises(ValueError, match="whole tokens"):
        engram.read(ids[:2, 0])


def test_a_daemon_thread_may_be_at_work_when_the_interpreter_ends():
    program = """
import llmcore, numpy, threading, time
def work(blocks=numpy.zeros((64, 144), numpy.uint8)):
    while True:
        llmcore.dequantize(blocks, "q4_0")
threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_bad_input_raises_the_message():
    with pytest.raises(LookupError, match="q9_9"):
        llmcore.dequantize(np.zeros(18, np.uint8), "q9_9")
    with pytest.raises(ValueError, match="whole blocks"):
        llmcore.dequantize(np.zeros(19, np.uint8), "q4_0")
    with pytest.raises(TypeError, match="uint8"):
        llmcore.dequantize(np.zeros(18), "q4_0")
    with pytest.raises(ValueError, match="multiple"):
        llmcore.quantize(np.zeros(33), "q4_0")
    with pytest.raises(ValueError, match="finite"):
        llmcore.quantize(np.full(32, np.nan), "q4_0")
    with pytest.raises(ValueError, match="scale"):
        file = llmcore.open(next((FIXTURES / "files" / "nvfp4-tensor-scale").glob("*.gguf")))
        file.blocks(next(name for name in file if file.type(name) == "nvfp4"))
    with pytest.raises(ValueError, match="integers"):
        llmcore.Drafter().append(np.float32([1.5]))
    with pytest.raises(ValueError, match="32 bits"):
        llmcore.Drafter().append([1 << 32])
    with pytest.raises(FileNotFoundError, match="missing"):
        llmcore.open(FIXTURES / "missing.gguf")


def test_the_manuals_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "other-languages.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert names["y"].shape == (16,)


def test_the_stubs_let_mypy_find_a_wrong_call(tmp_path):
    def findings(program):
        return mypy.api.run(["--strict", "--cache-dir", str(tmp_path), "-c", f"import llmcore; {program}"])[0]

    assert "Success" in findings("rows: int = llmcore.open('model.gguf').shape('x')[0]")
    assert "Success" in findings("import numpy; llmcore.quantize(numpy.ones(32), 'q4_0')")
    assert "arg-type" in findings("llmcore.open(3)")
