"""The benchmarks' arithmetic, and the command on a model that needs no download."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import parts, tables
from benchmarks.__main__ import main


def test_speed_ups_are_over_the_fastest_peer():
    results = {
        "a": {"octavo": 1, "octavo-float": 2, "ort-float": 6, "ov-int8": 2},
        "b": {"octavo": 1, "ort-float": 8, "ort-int8": 9},
    }
    assert tables.speed_ups(results, "octavo") == {"a": 2, "b": 8}
    assert tables.speed_ups(results, "octavo-float") == {"a": 3}
    assert "**4.00**" in tables.speed_table(results).splitlines()[-1]


def test_a_shift_of_all_logits_is_no_error():
    expected = [np.array([[10.0, -10.0]]), np.array([[-10.0, 10.0]])]
    found = [each * 1.1 + 50 for each in expected]
    figures = parts.score(expected, found, np.array([0, 0]))
    assert figures == pytest.approx({"samples": 2, "db": 20, "agreement": 100, "top1": 50, "float_top1": 50})


def test_the_command_writes_results_and_a_chart(tmp_path, capsys):
    options = (
        "--models tiny --engines octavo ort-float --parts speed accuracy startup --threads 1 --rounds 1 --seconds 0"
    )
    main([str(tmp_path), str(tmp_path), *options.split()])
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results["speed/1"]["tiny"]) == list(results["startup"]["tiny"]) == ["octavo", "ort-float"]
    assert results["accuracy"]["tiny"]["octavo"]["db"] > 20
    assert "tiny" in "".join(ElementTree.parse(tmp_path / "speed-1.svg").getroot().itertext())
    assert "geometric mean" in capsys.readouterr().out
