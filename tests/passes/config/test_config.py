import json
from pathlib import Path

import onnx
import pytest

from ir import UserError
from passes import load_config
from passes.config import reference
from passes.config.file import sections
from passes.config.settings import Reference
from tests.support.projects import ROOT, finish, octavo, spawn, tiny_model

THREE_LINES = "model: m.onnx\noutput: out\ncalibration: {data: s.npz}\n"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = "model: мои модели/a b.onnx\noutput: ~/out\nimage: {scale: 1e-3}\nquantization:\n".replace("\n", newline)
    config = load(tmp_path, text, encoding)
    assert (config.model, config.output) == (tmp_path / "мои модели" / "a b.onnx", Path.home() / "out")
    assert config.image.scale == 0.001


def test_a_path_that_the_locale_cannot_spell_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_bytes("model: é.onnx\noutput: out".encode())
    finish(spawn("config.yaml", cwd=tmp_path, LC_ALL="C", PYTHONUTF8="0")).refused("config.yaml:1", "PYTHONUTF8")


def test_json_with_tabs_is_accepted(tmp_path):
    config = load(tmp_path, json.dumps({"output": "out", "shapes": {"x": ["1..8", 3]}}, indent="\t"))
    assert config.shapes == {"x": ((1, 8), 3)}


def test_code_is_told_from_paths(tmp_path):
    text = "output: o\ncalibration: {data: 'my samples.py:generate'}\nvalidation: {data: '12:30/', metric: a.b:score}\n"
    config = load(tmp_path, text + "compiler: tools/cc -O1\npasses: [{use: p.py:P, after: a, options: {g: 1e-3}}]")
    assert config.calibration.data == Reference(tmp_path / "my samples.py", "generate")
    assert (config.validation.data, config.validation.metric) == (tmp_path / "12:30", Reference("a.b", "score"))
    assert (config.compiler, config.passes[0].options) == (f"{tmp_path}/tools/cc -O1", {"g": 0.001})


@pytest.mark.parametrize(
    ("extra", "line", "words"),
    [
        ("precison: int8", 4, ["'precison'", "'precision'"]),
        ("image:\n  mean: 1\n  stdd: 2", 6, ["'image.stdd'", "'std'"]),
        ("limit: 3", 4, ["'calibration.limit'"]),
        ("output: again", 4, ["'output' is repeated"]),
        ("image: {mean: 1,\n  mean: 2}", 5, ["'mean' is repeated"]),
        ("precision: int4", 4, ["'int4'", "'int8' or 'float32'"]),
        ("target: [avx2, avx3]", 4, ["'avx3'", "'avx512-vnni'"]),
        ("shapes:\n  x: [8..1]", 5, ["'shapes.x'", "smaller size"]),
        ("shapes: {x: [-1, 3]}", 4, ["1..8"]),
        ("image: {resize: strech}", 4, ["integer", "'stretch'"]),
        ("image: {std: [1, 0, 1]}", 4, ["'image.std'", "greater than 0"]),
        ("image: rgb", 4, ["key: value"]),
        ("quantization: {ranges: {t: [6, 0]}}", 4, ["low end"]),
        ("quantization: {ranges: {t: [0, .inf]}}", 4, ["finite"]),
        ("quantization:\n  skip: [*head]", 5, ["quotes"]),
        ("passes:\n  - use: a.py:B", 5, ["exactly one of"]),
        ("passes:\n  - after: calibrate", 5, ["'passes.use' is missing"]),
        ("shapes: {ratio: [1]}\nconstants: {ratio: 1}", 5, ["'ratio' is under `shapes` too"]),
        ("passes: [{use: a.py, after: x}]", 4, ["file.py:Name"]),
        ("prefix: my-model", 4, ["'prefix'"]),
        ("image:\n\tmean: 1", 5, ["spaces"]),
        ("1: 2", 4, ["1"]),
        ("quantization: {weight_clamp: true}", 4, ["'true'", "integer"]),
        ("quantization: {runs: {a: false}}", 4, ["'false'"]),
        ("image: {mean: [0, true, 0]}", 4, ["'true'", "number"]),
    ],
)
def test_a_mistake_is_explained_at_its_line(tmp_path, extra, line, words):
    with pytest.raises(UserError) as caught:
        load(tmp_path, THREE_LINES + extra)
    assert caught.value.place == f"{tmp_path / 'config.yaml'}:{line}"
    assert all(word in str(caught.value) for word in words), caught.value


@pytest.mark.parametrize("content", [b"", b"- a\n", b"model.onnx", b"\xff\xd8\xff\xe0", b"[" * 5000, b"a: \x01"])
def test_what_is_no_config_is_refused(tmp_path, content):
    (tmp_path / "config.yaml").write_bytes(content)
    octavo(tmp_path / "config.yaml").refused("config.yaml")


def test_missing_things_are_named(tmp_path):
    octavo(tmp_path / "absent.yaml").refused("absent.yaml")
    octavo(tmp_path / "model.onnx").refused("octavo init")
    for text, word in {"model: m.onnx": "'output'", "output: out": "'model'"}.items():
        (tmp_path / "config.yaml").write_text(text)
        octavo(tmp_path / "config.yaml").refused(word, "missing")


def test_the_reference_and_the_schema_are_those_of_the_code():
    assert all(field.description for _, section in sections() for field in section.model_fields.values())
    assert (ROOT / "docs" / "config.md").read_text() == reference.page(), "run `make docs`"
    assert (ROOT / "docs" / "config.schema.json").read_text() == octavo("--schema").out, "run `make docs`"


@pytest.mark.parametrize("shape", [("batch", 3, "height", 8), (1, 8, 8, 1), (1, "length")])
def test_init_writes_a_config_whose_comments_are_settings_too(tmp_path, shape):
    onnx.save(tiny_model(shape), tmp_path / "a: #b.onnx")
    config = tmp_path / "config.yaml"
    octavo("init", tmp_path / "a: #b.onnx", "-o", config).succeeded()
    assert load_config(config).model == tmp_path / "a: #b.onnx"
    assert load_config(config).calibration.data.name == ("pictures" if len(shape) == 4 else "samples.npz")
    octavo("init", tmp_path / "a: #b.onnx", "-o", config).refused("exists")
    settings = [line for line in config.read_text().partition("\n\n")[2].splitlines() if ":" in line]
    config.write_text("\n".join(line.replace("# ", "", 1) if line.lstrip()[0] == "#" else line for line in settings))
    assert load_config(config).validation.min_db == 25


@pytest.mark.parametrize("text", ["2024_01_15", "2024-01-15", "1.10", "007", "0x1F", "1e3", "+1", "true", ".inf"])
def test_text_that_looks_like_a_number_keeps_its_spelling(tmp_path, text):
    lines = ["output: $", "calibration: {data: $}", "shapes: {$: [2]}", "disable: $"]
    lines += ["quantization: {<<: {skip: [$]}, runs: {$: 4}, ranges: {$: [0, 1e3]}}"]
    config = load(tmp_path, "\n".join(lines).replace("$", text))
    assert config.output == config.calibration.data == tmp_path / text
    assert config.disable == config.quantization.skip == (text,) and config.shapes == {text: (2,)}
    assert (config.quantization.runs, config.quantization.ranges) == ({text: 4}, {text: (0, 1000)})
