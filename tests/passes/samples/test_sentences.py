"""Lines of text as samples."""

import json

import onnx
import pytest

import runtime
from ir.onnx import model_inputs
from passes.config.settings import Image
from passes.samples import make_slots, open_source
from tests.support.onnx_text import normal, parse
from tests.support.projects import Project, octavo

WORDS = ["[UNK]", "[CLS]", "[PAD]", "größe", "of", "cats"]
LINES = "größe of cats\r\n\r\n  \r\ncats\tof dogs\r\n"
INPUTS = "int64[batch, {0}] input_ids, int32[batch, {0}] attention_mask, int64[batch, {0}] token_type_ids"


@pytest.fixture
def folder(tmp_path):
    start, first = {"SpecialToken": {"id": "[CLS]", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    padding = {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 2, "pad_type_id": 0, "pad_token": "[PAD]"}
    tokenizer = {
        "version": "1.0",
        "padding": padding,
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "lines.txt").write_text(LINES, encoding="utf-8", newline="")
    return tmp_path


def text_model(inputs):
    return parse(
        f"({inputs}) => (float y) {{ e = Gather(table, input_ids)  y = MatMul(e, w) }}",
        table=normal(6, 8),
        w=normal(8, 4),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("length", "ids", "mask", "types"),
    [
        ("n", [1, 5, 4, 0], [1, 1, 1, 1], [0, 0, 1, 1]),
        (6, [1, 5, 4, 0, 2, 2], [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0]),
        (3, [1, 5, 4], [1, 1, 1], [0, 0, 1]),
    ],
)
def test_lines_fill_the_inputs(folder, encoding, length, ids, mask, types):
    (folder / "lines.txt").write_text(LINES, encoding=encoding, newline="")
    slots = make_slots(model_inputs(text_model(INPUTS.format(length))), {})
    source = open_source(folder / "lines.txt", "calibration.data", slots, Image(), None, folder / "tokenizer.json")
    first, second = (entry.values for entry in source.entries())
    assert first["input_ids"][:3].tolist() == [1, 3, 4]
    assert [array.tolist() for array in second.values()] == [ids, mask, types]


def test_a_line_that_the_tokenizer_refuses_is_named(folder):
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"unk_token": "[UNK]"', '"unk_token": "[?]"'))
    project = Project(folder).configure(calibration={"data": "lines.txt"}, text={"tokenizer": "tokenizer.json"})
    onnx.save(text_model(INPUTS.format("n")), folder / "model.onnx")
    project.build().refused("the tokenizer refuses", "lines.txt:4")


def test_a_build_from_text_and_its_mistakes(folder):
    project, text = Project(folder), {"tokenizer": "tokenizer.json"}
    onnx.save(text_model(INPUTS.format("n")), folder / "model.onnx")
    octavo("init", folder / "model.onnx", "-o", folder / "new.yaml").succeeded()
    assert "tokenizer: tokenizer.json" in (folder / "new.yaml").read_text()
    project.configure(calibration={"data": "lines.txt"}, text=text).build().succeeded()
    assert runtime.load(project.output).inputs[0].shape == (1, 4)
    project.configure(calibration={"data": "lines.txt"}, text=text, shapes={"input_ids": ["1..2", "1..9"]})
    printed = project.build("--stop-after", "infer_shapes").succeeded().out
    assert "'attention_mask' takes [1..2, 1..9], like the other inputs" in printed

    project.configure(calibration={"data": "lines.txt"}).build().refused("text: {tokenizer")
    project.configure(calibration={"data": "lines.txt"}, text={"tokenizer": "lines.txt"}).build().refused(
        "not a tokenizer"
    )
    onnx.save(text_model("int64[1, n] input_ids, float[1] heat"), folder / "model.onnx")
    project.configure(calibration={"data": "lines.txt"}, text=text).build().refused("not 'heat'")
