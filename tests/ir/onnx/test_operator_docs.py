import re
from pathlib import Path

import onnx

from ir import limits
from ir.onnx.operator_table import updated
from ir.onnx.structure import defining_schema

PAGE = (Path(__file__).parents[3] / "docs" / "operators.md").read_text(encoding="utf-8")


def test_the_table_is_current():
    assert updated(PAGE) == PAGE, "run: python -m ir.onnx.operator_table docs/operators.md"


def test_the_operators_left_to_onnx_have_definitions():
    listed = re.search(r"through that definition:(.*?)\.", PAGE, re.DOTALL)[1].replace(",", " ").split()
    known = [name for name in listed if onnx.defs.has(name)]
    assert known and all(defining_schema("", name, onnx.defs.onnx_opset_version()) for name in known)


def test_the_limits_are_current():
    counts = (limits.MOST_AXES, limits.MOST_NODES, limits.MOST_ITERATIONS, limits.MOST_NESTING)
    assert all(f"| {count:,} |" in PAGE for count in counts)
    assert f"| {limits.MOST_TENSOR_BYTES >> 30} GiB |" in PAGE
    assert f"{limits.FOLDED_BYTES >> 20} MiB, plus {limits.FOLDED_BYTES_PER_STORED_BYTE} times" in PAGE
