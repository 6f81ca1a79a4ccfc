"""Which of a program's calls a recording keeps."""

import numpy as np

from runtime.dropin import selection
from runtime.dropin.selection import MOST_SAMPLES, Selection


def kept(folder):
    return [np.load(path)["x"] for path in folder.glob("*.npz")]


def test_many_calls_leave_a_bounded_and_varied_selection(tmp_path, monkeypatch):
    written, save = [], selection.save_arrays
    monkeypatch.setattr(selection, "save_arrays", lambda *given: written.append(save(*given)))
    chosen = Selection(tmp_path)
    for call in range(2000):
        length, level = (40 if call == 700 else 4), (1e-3 if call == 900 else 1)
        chosen.offer({"x": np.full(length, level * (4 + call / 2000), np.float32)})
    samples = kept(tmp_path)
    assert len(samples) == MOST_SAMPLES and len(written) < 5 * MOST_SAMPLES
    assert sum(len(x) == 40 for x in samples) == sum(x[0] < 1 for x in samples) == 1
    assert np.histogram([x[0] for x in samples], 4, (4, 5))[0].min() > MOST_SAMPLES / 8  # from all through the run


def test_repeats_and_nan_are_left_out(tmp_path):
    for value in (1, 1, np.nan, -np.inf, 1):
        Selection(tmp_path).offer({"x": np.float32([value, 0])})
    assert sorted(x[0] for x in kept(tmp_path)) == [-np.inf, 1]


def test_large_samples_are_fewer_and_the_users_own_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MOST_BYTES", 50_000)
    np.savez(tmp_path / "mine.npz", x=np.zeros(1000))
    first, second = Selection(tmp_path), Selection(tmp_path)
    for call in range(20):
        (first if call % 2 else second).offer({"x": np.full(1000, call)})
    assert len(kept(tmp_path)) == 1 + 6 and (tmp_path / "mine.npz").exists()
