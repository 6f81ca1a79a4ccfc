import logging
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from ir import UserError
from ir.onnx import ModelInput
from passes.samples import make_slots, spanned_shapes
from passes.samples.labels import read_labels
from tests.support.projects import noise
from tests.support.samples import FLOAT, INDEX, TWO, load, refusal, stacked


def put(path, save, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, *arguments, **options)
    return path


def save_tensor(path, array, name=""):
    path.write_bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())


def each(pattern, save):
    return lambda folder, x: [put(folder / pattern.format(i), save, row) for i, row in enumerate(x)] and folder


FORMS = {
    "npz": lambda folder, x: put(folder / "s.npz", np.savez, x=x, labels=np.arange(3)),
    "compressed with batch": lambda folder, x: put(folder / "s.npz", np.savez_compressed, x=x[:, None]),
    "npy": lambda folder, x: put(folder / "s.npy", np.save, x.astype(">f8")),
    "npy in Fortran order": lambda folder, x: put(folder / "s.npy", np.save, np.asfortranarray(x)),
    "folder of npy": each("{}.npy", np.save),
    "folder of npz": each("deep/er/sample{}.npz", lambda path, row: np.savez(path, x=row[None])),
    "subfolders of npy": each("{}/x.npy", np.save),
    "subfolders of text": each("{}/x.txt", np.savetxt),
    "subfolders of CSV": each("{}/x.txt", lambda path, row: np.savetxt(path, row, delimiter=",", encoding="utf-8-sig")),
    "subfolders of quoted CSV": each("{}/x.txt", lambda path, row: np.savetxt(path, row, '"%.9e"', delimiter=";")),
    "subfolders of pb": each("test_data_set_{}/input_0.pb", save_tensor),
    "function": lambda folder, x: lambda: ({"x": row} for row in x),
    "bare arrays": lambda folder, x: list(x),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples_in_order(tmp_path, form):
    x = noise(12, 2, 3)
    data = FORMS[form](tmp_path, x)
    assert stacked(load(data)).dtype == FLOAT
    np.testing.assert_array_equal(stacked(load(data)), x)
    np.testing.assert_array_equal(stacked(load(data, limit=5)), x[:5])


def test_files_are_tied_to_inputs_by_name_and_sizes_may_differ(tmp_path):
    put(tmp_path / "a" / "z_ids_0.txt", lambda path: path.write_text(f"1, 2\r\n{2**62 + 1}\r\n"))
    put(tmp_path / "a" / "mask.npy", np.save, [0, 0, -np.inf])
    put(tmp_path / "b" / "z" / "ids:0.npy", np.save, np.arange(5.0))
    put(tmp_path / "b" / "mask.txt", lambda path: path.write_text("0 0 0 -inf -inf"))
    put(tmp_path / "c" / "input_0.pb", save_tensor, np.zeros((1, 4), FLOAT), "mask")
    put(tmp_path / "c" / "input_1.pb", save_tensor, np.ones((1, 4), INDEX), "z/ids:0")
    put(tmp_path / "c" / "output_0.pb", save_tensor, np.ones(9))
    loaded = load(tmp_path, TWO)
    assert [each["z/ids:0"].tolist() for each in loaded.select()] == [[[1, 2, 2**62 + 1]], [[*range(5)]], [[1] * 4]]
    assert loaded.select()[1]["mask"][0, -1] == -np.inf
    assert spanned_shapes(make_slots(TWO, {}), loaded.shapes())["mask"] == [(1, 1), (3, 5)]
    assert spanned_shapes(make_slots(TWO, {"mask": [1, (1, 9)]}), loaded.shapes())["z/ids:0"] == [(1, 1), (1, 9)]
    assert "`shapes`" in refusal(tmp_path, TWO, shapes={"mask": [1, "1..4"]})
    (tmp_path / "a" / "mask.npy").rename(tmp_path / "a" / "masks.npy")
    assert "'masks.npy'" in refusal(tmp_path, TWO)


def test_rows_are_gathered_into_a_fixed_batch_with_their_labels(tmp_path):
    x = noise(6, 2, 3)
    loaded = load(list(x), [ModelInput("x", FLOAT, (4, 2, 3))])
    np.testing.assert_array_equal(stacked(loaded), x[[0, 1, 2, 3, 4, 5, 4, 5]])
    np.savetxt(tmp_path / "labels.txt", np.arange(6))
    assert loaded.labels(tmp_path / "labels.txt").tolist() == [0, 1, 2, 3, 4, 5, 4, 5]


def test_a_batch_that_may_be_empty_takes_single_rows():
    assert load(list(noise(3, 2, 3)), shapes={"x": ["0..2", 2, 3]}).shapes() == [{"x": (1, 2, 3)}] * 3


def test_scalars_and_inputs_of_unknown_rank():
    inputs = [ModelInput("rate", INDEX, ()), ModelInput("any", FLOAT, None)]
    loaded = load([{"rate": [8000], "any": np.ones((2, 5))}, {"rate": 16000, "any": np.ones((2, 7))}], inputs)
    assert spanned_shapes(make_slots(inputs, {}), loaded.shapes()) == {"rate": [], "any": [(2, 2), (5, 7)]}


def test_bad_samples_are_named(tmp_path):
    x, file = noise(4, 2, 3), tmp_path / "s.npz"
    with_nan = np.where(np.arange(24).reshape(x.shape) == 16, np.nan, x)
    for arrays, words in [
        ({"x": with_nan}, ["NaN at [1, 1]", "s.npz, sample 2"]),
        ({"x": x.transpose(0, 2, 1)}, ["[3, 2]", "float32[batch, 2, 3]"]),
        ({"xs": x}, ["'x'", "'xs'"]),
        ({"x": np.array([x, x[1:]], object)}, ["pickled"]),
        ({"x": x[:0]}, ["no samples"]),
        ({"x": x.astype(str)}, ["not real numbers"]),
        ({"x": 1.0}, ["first axis"]),
    ]:
        np.savez(file, **arrays)
        assert all(word in refusal(file) for word in words), refusal(file)
    np.savez(file, **{"z/ids:0": np.full((2, 3), 0.5), "mask": np.ones((2, 3))})
    assert "holds 0.5" in refusal(file, TWO)
    np.savez(file, **{"z/ids:0": np.ones((2, 3)), "mask": np.ones((3, 3))})
    assert "one number of samples" in refusal(file, TWO)
    assert "has 2" in refusal(put(tmp_path / "s.npy", np.save, x), TWO)


@pytest.mark.parametrize("form", ["npz", "compressed with batch", "npy"])
def test_a_damaged_file_is_never_a_crash(tmp_path, form):
    file = FORMS[form](tmp_path, noise(4, 2, 3))
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    for content in (b"", whole[:5], whole[:100], whole[:-9], pickle.dumps([1])):
        file.write_bytes(content)
        assert file.name in refusal(file)
    for at in range(0, len(whole), 3):
        file.write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        try:
            load(file)
        except UserError as error:
            assert file.name in error.place


def test_folders_without_samples_and_bad_text_are_named(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent")
    assert "holds no samples" in refusal(tmp_path)
    text = put(tmp_path / "a" / "x.txt", lambda path: path.write_text("1 2 3\n4 five 6"))
    assert "x.txt:2" in refusal(tmp_path)
    text.write_text("# a header\n1,,2,3,4,5,6")
    assert "x.txt:2" in refusal(tmp_path)
    text.write_text("1 2 3 4 5")
    assert "holds 5 numbers" in refusal(tmp_path)


def test_a_generator_may_be_endless_reuse_its_buffer_or_fail():
    def endless():
        buffer = np.zeros((2, 3), FLOAT)
        while True:
            buffer += 1
            yield {"x": buffer}

    def failing():
        yield {"x": np.zeros((2, 3))}
        raise KeyError("no such recording")

    assert stacked(load(endless, [ModelInput("x", FLOAT, (2, 2, 3))], limit=4))[:, 0, 0].tolist() == [1, 2, 3, 4]
    assert all(word in refusal(failing) for word in ("in failing", "no such recording"))
    assert "sources.py" not in refusal(failing)


@pytest.mark.parametrize(("count", "held"), [(1, 0), (15, 0), (16, 2), (33, 4), (128, 16), (500, 16)])
def test_about_an_eighth_is_held_back(count, held):
    parts = load([np.full((2, 3), index) for index in range(count)]).split()
    numbers = [[int(sample["x"].flat[0]) for sample in part] for part in parts]
    assert len(numbers[1]) == held
    assert sorted(numbers[0] + numbers[1]) == list(range(count))


def test_memory_does_not_follow_the_number_of_samples_and_threads_may_share_them(tmp_path):
    x = np.repeat(np.arange(200, dtype=FLOAT), 25_000).reshape(200, -1)
    np.savez_compressed(tmp_path / "s.npz", x=x)
    tracemalloc.start()
    samples = load(tmp_path / "s.npz", [ModelInput("x", FLOAT, (1, 25_000))]).select()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda index: samples[index]["x"].mean(), range(200))) == list(range(200))


@pytest.mark.parametrize(
    ("samples", "word"),
    [
        (np.zeros((3, 3, 4, 4)), "constant"),
        (np.abs(noise(3, 3, 4, 4)) * 255, "unnormalised"),
        (noise(1, 3, 4, 4).repeat(3, 0), "the same"),
        (noise(3, 3, 4, 4), None),
    ],
)
def test_doubtful_samples_are_pointed_out(samples, word, warnings_logged):
    load(list(samples), [ModelInput("x", FLOAT, (1, 3, 4, 4))])
    assert [word in each for each in warnings_logged] == [True] * bool(word)


@pytest.fixture
def warnings_logged():
    handler, messages = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("octavo").addHandler(handler)
    yield messages
    logging.getLogger("octavo").removeHandler(handler)


NAMES = ["cats/a 1.jpg", "dogs/a 1.jpg", "é.png"]


@pytest.mark.parametrize(
    "text",
    [
        "3\n0\n12\n",
        "\ufeff3\r\n0\r\n\r\n12",
        "label\n3.0\n0.000e+00\n1.2e+01\n",
        "é.png 12\ndogs/a 1.jpg\t0\n# a remark\ncats/a 1.jpg  3 \nother.jpg 7\n",
        'file,class\n"cats\\a 1.jpg",3\n./dogs/a 1.jpg;0\ne\u0301,12\n,\n',
        'Label;Image;Width\n3;cats/a 1.jpg;640\n0;"dogs/a 1.jpg";480\n12;é.png;1\n',
        "/data/val/cats/a 1.jpg 3\n/data/val/dogs/a 1.jpg 0\n/data/val/é.png 12\n",
    ],
)
def test_labels_as_people_write_them(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt", NAMES, 3) == [3, 0, 12]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3\n0\n", "2 labels for 3"),
        ("class,file\n3,é.png\n0\n", "labels.txt:3"),
        ("3\ncat\n1\n", "labels.txt:2"),
        ("3\n-1\n1\n", "labels.txt:2"),
        ("3\n0.5\n1\n", "labels.txt:2"),
        ("3\n1e99\n1\n", "labels.txt:2"),
        ("é.png 1\n2\n", "labels.txt:2"),
        ("é.png 1\ncats/a 1.jpg 2\n", "'dogs/a 1.jpg' has no label"),
        ("é.png 1\na 1.jpg 2\na 1.jpg 3\n", "several classes"),
    ],
)
def test_labels_that_would_mislead_are_refused(tmp_path, text, words):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    with pytest.raises(UserError, match=words):
        read_labels(tmp_path / "labels.txt", NAMES, 3)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("float16", [1, 1e5]), ("float16", [1, 70000]), ("float32", [1, -1e39]), ("float16", [0, 1e-9]), ("bool", [1, 2])],
)
def test_a_value_that_would_change_is_refused(dtype, values):
    assert "would become" in refusal([np.array(values)], [ModelInput("x", np.dtype(dtype), (2,))])


def test_floats_may_be_rounded_or_infinite():
    loaded = load([np.array([0.1, 1e-9, -np.inf])], [ModelInput("x", np.dtype("float16"), (3,))])
    assert stacked(loaded).tolist() == [np.float16(0.1), 0, -np.inf]


def test_a_large_integer_in_text_is_exact_beside_a_decimal_point(tmp_path):
    put(tmp_path / "0" / "x.txt", lambda path: path.write_text("1.0 9007199254740993 9007199254740995.0"))
    assert stacked(load(tmp_path, [ModelInput("x", INDEX, (1, 3))])).tolist() == [[1, 2**53 + 1, 2**53 + 3]]
