"""ONNX's own node tests: all through the interpreter, and a share of them as C."""

from dataclasses import replace

import numpy as np

from ir import interpret
from tests.node_cases import batches, compiled_faults, node_cases

# These expect 1.9e-7, the rounding error of one float32 FFT, where the answer is 0, and allow an error of 1e-7.
NOISY = ("test_dft_inverse", "test_dft_inverse_opset19")


def with_exact_answer(case):
    spectrum = np.fft.ifft(case.inputs["x"].astype(np.float64).view(np.complex128), axis=1)
    exact = np.concatenate([spectrum.real, spectrum.imag], -1).astype(np.float32)
    assert case.fault([exact]), "ONNX has mended this case, so it needs no exception"
    return replace(case, expected=[exact])


def cases():
    return [with_exact_answer(case) if case.name in NOISY else case for case in node_cases()[0]]


def test_nearly_all_import_and_the_rest_are_refused_by_name():
    imported, refused = node_cases()
    assert len(imported) / (len(imported) + len(refused)) > 0.95
    assert all("node '" in str(error) for error in refused.values())


def test_none_is_wrong():
    faults = {case.name: case.fault(list(interpret(case.graph, case.inputs).values())) for case in cases()}
    assert not {name: fault for name, fault in faults.items() if fault}


def test_none_is_wrong_as_c():
    for batch in batches(cases()[::6], 300):
        assert not compiled_faults(batch)
