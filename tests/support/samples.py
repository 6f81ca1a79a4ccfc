"""Loading samples for a model that is only its inputs."""

import numpy as np
import pytest

from ir import UserError
from ir.onnx import ModelInput
from passes import Config, Context
from passes.samples import load_samples, make_slots, open_source

FLOAT, INDEX = np.dtype("float32"), np.dtype("int64")
ONE = [ModelInput("x", FLOAT, ("batch", 2, 3))]
TWO = [ModelInput("z/ids:0", INDEX, (1, "length")), ModelInput("mask", FLOAT, (1, "length"))]


def load(data, inputs=ONE, limit=None, **settings):
    config = Config(output="unused", **settings)
    slots = make_slots(inputs, config.shapes)
    return load_samples(open_source(data, "calibration.data", slots, config.image, limit), slots, Context(config))


def refusal(*arguments, **settings):
    with pytest.raises(UserError) as caught:
        load(*arguments, **settings)
    return str(caught.value)


def stacked(loaded, name="x"):
    return np.concatenate([sample[name] for sample in loaded.select()])
