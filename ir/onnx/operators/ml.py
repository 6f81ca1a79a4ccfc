"""The linear models and the preprocessing that scikit-learn's converter writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ir import ops
from ir.errors import require
from ir.onnx.layers import matmul
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import FLOAT, INDEX

ML = "ai.onnx.ml"
_USE_NUMBERS = "Train the model on numbers in place of text, as sklearn.preprocessing.LabelEncoder gives them."


@importer("Scaler", domain=ML)
def scaler(site: Site, x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    return (x.cast(FLOAT) - offset) * scale


@importer("Normalizer", domain=ML)
def normalizer(site: Site, x: Value, *, norm: str = "MAX") -> Value:
    site.choice("norm", norm, ("MAX", "L1", "L2"))
    x = x.cast(FLOAT)
    if norm == "MAX":
        length = x.reduce("max", -1)
    elif norm == "L1":
        length = abs(x).reduce("sum", -1)
    else:
        length = (x * x).reduce("sum", -1).map("Sqrt")
    return where(length.equals(0), x, x / length)


@importer("Binarizer", domain=ML)
def binarizer(site: Site, x: Value, *, threshold: float = 0.0) -> Value:
    return (x.cast(FLOAT) > threshold).cast(x.dtype)


@importer("Imputer", domain=ML)
def imputer(
    site: Site,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    if x.dtype != FLOAT:
        return where(x.equals(replaced_value_int64), imputed_value_int64s, x)
    is_missing = ~x.equals(x) if np.isnan(replaced_value_float) else x.equals(replaced_value_float)
    return where(is_missing, imputed_value_floats, x)


@importer("ArrayFeatureExtractor", domain=ML)
def pick_features(site: Site, x: Value, indices: Value) -> Value:
    return x.with_rank(max(x.rank, 2)).take(-1, site.checked(indices.reshape(indices.size)))


@importer("FeatureVectorizer", domain=ML)
def join_features(site: Site, *parts: Value, inputdimensions: Sequence[int]) -> Value:
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        rows = part.unsqueeze(0) if part.rank == 1 else part.merge_axes(1, part.rank)
        columns.append(rows.cast(FLOAT).pad({1: (0, width - rows.shape[1])}))
    return concat(columns, 1)


@importer("OneHotEncoder", domain=ML)
def one_hot_encoder(
    site: Site, x: Value, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Value:
    """With numbers as categories and labels, not text."""
    if cats_strings:
        raise site.error("its categories are text", _USE_NUMBERS)
    matches = x.cast(INDEX).unsqueeze(-1).equals(cats_int64s).cast(FLOAT)
    if zeros:
        return matches
    return site.requiring(matches, matches.reduce("max", -1) > 0, "a value is none of the categories")


@importer("LinearRegressor", domain=ML)
def linear_regressor(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return _transformed(site, _scores(site, x, coefficients, intercepts, targets), post_transform)


@importer("LinearClassifier", domain=ML)
def linear_classifier(
    site: Site,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    """With numbers as categories and labels, not text."""
    if classlabels_strings:
        raise site.error("its class labels are text", _USE_NUMBERS)
    count = len(coefficients) // site.static(x.shape[-1], "the number of features")
    scores = _scores(site, x, coefficients, intercepts, count)
    if count > 1:
        best = scores.apply(ops.ArgReduce("max", 1))
        scores = _transformed(site, scores, post_transform)
    else:  # one score stands for two classes
        require(len(classlabels_ints) == 2, "one row of coefficients needs two class labels")
        best = scores > 0
        if post_transform == "LOGISTIC":
            scores = concat([-scores, scores], 1).map("Sigmoid")
        else:  # as in ONNX Runtime, which applies no other transform here
            scores = concat([1 - scores, scores], 1)
    return site.value(classlabels_ints, INDEX).take(0, best.split_axis(1)), scores


@importer("ZipMap", domain=ML)
def zip_map(site: Site, scores: Value, **labels: Any) -> Value:
    """The scores stay a tensor, with a column for each label in order."""
    return scores


def _scores(site: Site, x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Value:
    weights = site.value(np.reshape(coefficients, (count, -1)).T, FLOAT)
    return matmul(x.cast(FLOAT).with_rank(2), weights, site.value(intercepts, FLOAT) if intercepts else None)


def _transformed(site: Site, scores: Value, transform: str) -> Value:
    site.choice("post_transform", transform, ("NONE", "SOFTMAX", "LOGISTIC"))
    if transform == "SOFTMAX":
        return scores.apply(ops.Softmax())
    return scores.map("Sigmoid") if transform == "LOGISTIC" else scores
