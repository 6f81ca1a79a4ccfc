"""The manual's commands and code are run, a page at a time, beside a copy of the examples."""

import os
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from ruamel.yaml import YAML

from passes import Config, compile_model
from tests.support.projects import ROOT, finish, spawn

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
NEED_DOWNLOADS = [
    ROOT / "docs/embeddings.md",
    ROOT / "examples/chat/README.md",
    ROOT / "examples/transcriber/README.md",
    ROOT / "examples/detector/README.md",
    ROOT / "examples/speech/README.md",
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
QUOTED_FILE = re.compile(r"(?:#|/\*) (examples/\S+)(?: \*/)?\n")
# These install things, run these very tests, or need the benchmark models.
NOT_RUN = re.compile(r"\b(pip|apt|git|pytest|benchmarks|venv|make (demo|test|lint))\b|\.ci/run")


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("build"))
    digits = tmp_path / "examples" / "digits"
    shutil.copy(digits / "digits.onnx", tmp_path / "model.onnx")
    shutil.copy(digits / "calibration.npz", tmp_path / "samples.npz")
    np.save(tmp_path / "digit.npy", np.load(digits / "validation.npz")["image"][:1])
    compile_model(digits / "config.yaml")
    return tmp_path


def blocks(page, *languages):
    return [(language, code) for language, code in BLOCK.findall(page.read_text()) if language in languages]


def script(page):
    """The page's shell and Python blocks, in order, as one bash script."""
    lines = []
    for language, code in blocks(page, "sh", "python"):
        if language == "sh":
            lines += [line for line in code.replace("\\\n", "").splitlines() if not NOT_RUN.search(line)]
        elif not QUOTED_FILE.match(code):
            lines.append(f"python -c {shlex.quote(code)}")
    return "\n".join(lines).strip()


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_settings_quotations_and_links_are_right(page):
    for language, code in blocks(page, "yaml", "python", "c"):
        if quoted := QUOTED_FILE.match(code):
            assert code[quoted.end() :] == (ROOT / quoted[1]).read_text()
        elif language == "yaml":
            Config.model_validate({"output": "out"} | YAML(typ="safe").load(code))
    links = re.findall(r"\]\((?!\w+:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if script(page) and page not in NEED_DOWNLOADS], ids=name_of)
def test_commands_and_code_run(page, checkout):
    (checkout / "bin").mkdir()
    for name, arguments in {"python": "", "octavo": "-m passes.pipeline"}.items():
        (checkout / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (checkout / "bin" / name).chmod(0o755)
    path = f"{checkout / 'bin'}:{os.environ['PATH']}"
    finish(spawn(script(page), cwd=checkout, program=("bash", "-exc"), PATH=path)).succeeded()


def test_the_demo_finds_int8_as_accurate_as_float(checkout):
    printed = finish(spawn("examples/digits/demo.py", cwd=checkout, program=[sys.executable])).succeeded().out
    accuracy = {precision: float(share) for precision, share in re.findall(r"(\w+): ([\d.]+)% correct", printed)}
    assert accuracy["int8"] >= accuracy["float32"] - 0.5 > 98
