"""A bundle loads whole, or gives LoadError."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import runtime
from passes.bundle import Toolchain, write_bundle
from runtime import binding, commands
from runtime.manifest import read_facts, sealed_text
from tests.support import tools
from tests.support.layers import dense_graph

INPUTS = {"x": np.arange(80, dtype=np.uint8).reshape(2, 40)}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("bundle") for _ in range(2)]
    for seed, folder in enumerate(folders):
        write_bundle(dense_graph(seed), folder, Toolchain())
    return folders


@pytest.fixture
def bundle(originals, tmp_path):
    return shutil.copytree(originals[0], tmp_path / "copy")


def result(folder):
    return {name: array.tobytes() for name, array in runtime.load(folder, 1).run(INPUTS).items()}


def flipped(content, bit):
    damaged = bytearray(content)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("weights.bin", lambda content: content[:-64], "wrong length"),
        ("weights.bin", lambda content: b"", "wrong length"),
        ("weights.bin", lambda content: flipped(content, -1), "wrong checksum"),
        ("weights.bin", lambda content: content[:64] + content[128:] + content[64:128], "wrong checksum"),
        ("weights.bin", None, "cannot read .*weights.bin"),
        ("libmodel-*", lambda content: content[:5000], "damaged"),
        ("libmodel-*", None, "cannot read .*libmodel"),
        ("manifest.json", None, "give the folder that 'output' names"),
        ("manifest.json", lambda content: content[:50], "is damaged"),
        ("manifest.json", lambda content: b"[]", "is damaged"),
        ("manifest.json", lambda content: b"[" * 100_000, "is damaged"),
        ("manifest.json", lambda content: content.replace(b"float32", b"float16"), "checksum"),
        ("manifest.json", lambda content: json.dumps({"format_version": 99}).encode(), "format 99"),
    ],
)
def test_a_damaged_bundle_is_refused(bundle, pattern, damage, message):
    (file,) = bundle.glob(pattern)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(runtime.LoadError, match=message):
        runtime.load(bundle)


@pytest.mark.parametrize("pattern", ["libmodel-*", "manifest.json", "weights.bin"])
def test_no_flipped_bit_changes_a_result(originals, bundle, pattern):
    (file,) = bundle.glob(pattern)
    content, expected, refused = file.read_bytes(), result(originals[0]), 0
    for bit in np.random.default_rng(0).integers(0, 8 * len(content), 200):
        file.write_bytes(flipped(content, bit))
        try:
            assert result(bundle) == expected
        except runtime.LoadError:
            refused += 1
    assert refused > 190  # a few only change the manifest's white space


def test_a_manifest_that_was_only_formatted_anew_is_whole(originals, bundle):
    facts = json.loads((bundle / "manifest.json").read_bytes())
    (bundle / "manifest.json").write_text(json.dumps(facts, indent="\t", sort_keys=True), "utf-8-sig", newline="\r\n")
    assert result(bundle) == result(originals[0])


@pytest.mark.parametrize("form", ["../{name}", "{folder}/{name}", "..\\{name}"])
def test_the_library_must_lie_in_the_bundle(bundle, form):
    facts = read_facts(bundle)
    shutil.copy(bundle / facts["library"]["file"], bundle.parent)
    facts["library"]["file"] = form.format(name=facts["library"]["file"], folder=bundle.parent)
    (bundle / "manifest.json").write_bytes(sealed_text(facts))
    with pytest.raises(runtime.LoadError, match="not a file in the bundle's own folder"):
        runtime.load(bundle)


def test_a_stripped_library_loads_once_it_is_sealed(originals, bundle):
    tools.require("strip")
    subprocess.run(["strip", *bundle.glob("libmodel-*")], check=True)
    with pytest.raises(runtime.LoadError, match="runtime seal"):
        runtime.load(bundle)
    assert commands.main(["seal", str(bundle)]) == 0
    assert result(bundle) == result(originals[0])


@pytest.mark.parametrize("swaps_first", [True, False])
def test_a_load_that_a_rebuild_overtakes_gives_the_new_bundle(originals, bundle, monkeypatch, swaps_first):
    def swap():
        bundle.rename(bundle.with_name("old"))
        shutil.copytree(originals[1], bundle)

    def overtaken(*arguments):
        monkeypatch.undo()
        if swaps_first:
            swap()
            return binding.open_functions(*arguments)
        library = binding.open_functions(*arguments)
        swap()
        return library

    monkeypatch.setattr(binding, "open_functions", overtaken)
    assert result(bundle) == result(originals[1]) != result(originals[0])
