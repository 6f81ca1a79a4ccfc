"""Small ONNX models written as text, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime

from ir import interpret, verify
from ir.onnx import import_model


def parse(text, opset=18, **constants):
    """`text` is a graph in ONNX's syntax, less its name, and perhaps functions after it."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def one_node(operator, inputs, opset=18, outputs=1, constants=(), **attributes):
    """A model of one node on the given arrays (None leaves an input out), and the feeds for it."""
    domain, _, name = operator.rpartition(".")
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    model = parse("() => () {}", opset, **{names[i]: inputs[i] for i in constants if names[i]})
    feeds = {names[i]: np.asarray(value) for i, value in enumerate(inputs) if names[i] and i not in constants}
    results = [f"y{index}" for index in range(outputs)]
    model.graph.node.append(onnx.helper.make_node(name, names, results, domain=domain, **attributes))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    for key, value in feeds.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(key, element_type, [None] * value.ndim))
    return model, feeds


def plain_session(model):
    """ONNX Runtime on one thread, silent, and with none of its rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def oracle(model, feeds):
    return plain_session(model).run(None, feeds)


def imported(model, feeds, shapes=None):
    graph = import_model(model, {name: value.shape for name, value in feeds.items()} | (shapes or {}))
    verify(graph)
    return graph


def assert_matches(model, feeds, shapes=None, tolerance=1e-4, expected=None):
    """Compare the imported graph with ONNX Runtime, and return it."""
    graph = imported(model, feeds, shapes)
    for result, wanted in zip(interpret(graph, feeds).values(), expected or oracle(model, feeds), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_allclose(result.astype(np.int64), wanted.astype(np.int64), rtol=0, atol=int(tolerance))
    return graph


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def kinds(graph):
    return [node.kind for node in graph.nodes]
