"""The operators of scikit-learn's converter, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from ir import UserError, interpret
from ir.errors import GraphError
from tests.support.onnx_text import assert_matches, imported, normal, one_node

X = normal(4, 3) * np.float32([[1], [0], [1], [1]])
COUNTS = np.int64([[1, 5, 2], [0, 1, 1]])


def ml_node(operator, inputs, **settings):
    model, feeds = one_node(f"ai.onnx.ml.{operator}", inputs, **settings)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    return model, feeds


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Scaler", [X], {"offset": normal(3), "scale": normal(3, seed=1)}),
        ("Scaler", [COUNTS], {"offset": [1.0], "scale": [0.5]}),
        *(("Normalizer", [X], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", [X], {"threshold": 0.3}),
        ("Imputer", [np.where(X > 0, np.nan, X)], {"imputed_value_floats": normal(3), "replaced_value_float": np.nan}),
        ("Imputer", [COUNTS], {"imputed_value_int64s": [7], "replaced_value_int64": 1}),
        ("ArrayFeatureExtractor", [X, np.int64([2, 0])], {}),
        ("ArrayFeatureExtractor", [normal(6), COUNTS], {}),
        ("FeatureVectorizer", [X, normal(4, 2)], {"inputdimensions": [2, 3]}),
        ("OneHotEncoder", [COUNTS], {"cats_int64s": [1, 2, 4]}),
        ("OneHotEncoder", [COUNTS], {"cats_int64s": [0, 1, 2, 5], "zeros": 0}),
        ("LinearRegressor", [X], {"coefficients": normal(6), "intercepts": normal(2), "targets": 2}),
        ("LinearRegressor", [normal(3)], {"coefficients": normal(3, seed=1)}),
    ],
)
def test_operators(operator, inputs, attributes):
    assert_matches(*ml_node(operator, inputs, **attributes))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize(("rows", "labels"), [(3, [4, 9, 2]), (2, [0, 1]), (1, [3, 8])])
def test_linear_classifier(transform, rows, labels):
    attributes = {"coefficients": normal(3 * rows), "intercepts": normal(rows), "classlabels_ints": labels}
    assert_matches(*ml_node("LinearClassifier", [X], outputs=2, post_transform=transform, **attributes))


def test_an_unknown_category_fails_the_run_if_the_model_says_so():
    model, feeds = ml_node("OneHotEncoder", [COUNTS], cats_int64s=[0, 1, 2], zeros=0)
    with pytest.raises(GraphError, match="categories"):
        interpret(imported(model, feeds), feeds)


def test_labels_of_text_are_refused():
    with pytest.raises(UserError, match="labels are text"):
        imported(*ml_node("LinearClassifier", [X], outputs=2, coefficients=normal(6), classlabels_strings=["a", "b"]))
