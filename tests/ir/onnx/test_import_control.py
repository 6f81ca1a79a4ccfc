"""Branches, loops, sequences, functions and users' own importers."""

import numpy as np
import pytest

from ir import GraphError, UserError, interpret
from ir.onnx import import_model, importer, registry
from tests.support.onnx_text import assert_matches, imported, kinds, normal, parse

X = normal(3, 4)


def branching(condition, then, otherwise):
    return parse(f"""(float[3, 4] x, bool c, int64 i) => (float[a, b] y) {{
        always = Constant<value = bool {{1}}>()
        y = If<then_branch = t() => (float[a, b] r) {{ {then} }},
               else_branch = e() => (float[a, b] r) {{ {otherwise} }}>({condition})
    }}""")


def feeds(condition, index=0):
    return {"x": X, "c": np.array(condition), "i": np.array(index)}


def test_a_constant_condition_picks_its_branch():
    assert kinds(assert_matches(branching("always", "r = Relu(x)", "r = Transpose(x)"), feeds(False))) == ["Relu"]


@pytest.mark.parametrize(("condition", "index"), [(True, 1), (False, 99)])
def test_a_branch_that_is_not_taken_cannot_fail_the_run(condition, index):
    assert_matches(branching("c", "row = Gather(x, i) r = Add(x, row)", "r = Neg(x)"), feeds(condition, index))


def test_a_branch_that_does_not_fit_fails_only_the_runs_that_take_it():
    model = branching("c", "r = Relu(x)", "r = MatMul(x, x)")
    graph = assert_matches(model, feeds(True), expected=[np.maximum(X, 0)])
    with pytest.raises(GraphError, match="index"):
        interpret(graph, feeds(False))


@pytest.mark.parametrize("condition", [True, False])
@pytest.mark.parametrize("rows", [0, 5])
def test_branches_may_differ_in_their_number_of_rows(condition, rows):
    filled = f"shape = Constant<value_ints = [{rows}, 4]>() r = ConstantOfShape(shape)"
    assert_matches(branching("c", filled, "r = Relu(x)"), feeds(condition))


def test_an_output_whose_rank_only_the_run_knows_is_refused():
    with pytest.raises(UserError, match=r"only the run can tell whether it is float32\[3, 4\] or float32\[4\]"):
        import_model(branching("c", "r = Relu(x)", "r = Gather(x, i)"))


@pytest.mark.parametrize("bound", [-1.0, 9.0, 1e9])
def test_a_loop_that_may_end_early(bound):
    text = """(float[3, 4] x, float bound) => (float[3, 4] y, float[n] totals) {
        go = Greater(bound, zero)
        y, totals = Loop<body = b(int64 i, bool c, float[3, 4] v) => (bool again, float[3, 4] w, float total) {
            w = Add(v, v)
            total = ReduceMax<keepdims = 0>(w)
            again = Less(total, bound)
        }>(six, go, x)
    }"""
    assert_matches(parse(text, six=6, zero=np.float32(0)), {"x": X, "bound": np.array(bound, np.float32)})


def test_a_while_loop_over_a_sequence():
    text = """(float[3, 4] x) => (float[3, 4] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        count = SequenceLength(rows)
        none = SequenceEmpty()
        all = Loop<body = b(int64 i, bool c, seq(float[4]) done) => (bool again, seq(float[4]) more) {
            row = SequenceAt(rows, i)
            sine = Sin(row)
            more = SequenceInsert(done, sine, zero)
            next = Add(i, one)
            again = Less(next, count)
        }>(, yes, none)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }"""
    assert_matches(parse(text, zero=0, one=1, yes=True), {"x": X})


def test_scan_with_axes_and_directions():
    text = """(float[3] s, float[3, 4] x) => (float[3] t, float[3, 4] y) {
        t, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
                    body = b(float[3] a, float[3] e) => (float[3] n, float[3] o) { n = Sub(e, a) o = Mul(n, e) }>(s, x)
    }"""
    assert_matches(parse(text), {"s": normal(3), "x": X})


FUNCTIONS = """(float[3, 4] x) => (float[3, 4] y) { y = local.Twice<slope = 0.5>(x) }
    <domain: "local", opset_import: ["local": 1]> Twice<slope>(a) => (c) {
        b = local.Leak<slope: float = @slope>(a)
        c = local.Leak<slope: float = @slope>(b)
    }
    <domain: "local", opset_import: ["": %d]> Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""


@pytest.mark.parametrize("opset", [18, 16])
def test_functions_are_inlined(opset):
    assert_matches(parse(FUNCTIONS % opset), {"x": X}, expected=[np.where(X < 0, X / 4, X)])


@pytest.fixture
def importers():
    before = dict(registry.IMPORTERS)
    yield
    registry.IMPORTERS.clear()
    registry.IMPORTERS.update(before)


def test_a_user_can_add_an_operator_or_replace_a_function(importers):
    @importer("Leak", domain="local")
    def leak(site, x, *, slope):
        return x + slope

    assert_matches(parse(FUNCTIONS % 18), {"x": X}, expected=[X + 1])


def test_a_fault_in_a_users_importer_keeps_its_traceback(importers):
    importer("Odd", domain="local")(lambda site, x: {}["missing"])
    with pytest.raises(KeyError):
        imported(parse("(float[3, 4] x) => (float[3, 4] y) { y = local.Odd(x) }"), {"x": X})


def test_nodes_may_come_in_any_order_and_unused_ones_are_ignored():
    model = parse("(float[3, 4] x) => (float[3, 4] y) { y = Neg(a) unused = Det(x) a = Abs(x) }")
    assert_matches(model, {"x": X}, expected=[-abs(X)])
