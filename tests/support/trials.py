"""Small float graphs that are calibrated once, quantized under any settings, and run in numpy."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ir import Builder, TensorType, interpret, ops, verify
from passes import Config, Context
from passes.driver.quantizing import Calibrate, FoldRanges, Guard, InsertScales, Instrument
from passes.evaluation.sqnr import Sqnr
from passes.quantization import Planner
from passes.quantization.activations import PerRow, Static


def decibels(expected, found):
    sqnr = Sqnr()
    sqnr.add(expected, found)
    return sqnr.db


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


def layer(builder, name, x, outputs, kernel=1, groups=1, scale=1):
    builder.begin(name)
    filters = weights(outputs, kernel, kernel, builder.types[x].channels // groups) * scale
    op = ops.Conv((kernel, kernel), pads=(kernel // 2,) * 4, groups=groups)
    return builder.name(builder.emit(op, x, filters, 0.1 * weights(outputs)), f"{name}.out")


def admm(values, scale, clamp, rounds):
    for _ in range(rounds):
        codes = np.clip(np.round(values / scale), -clamp, clamp)
        scale = values @ codes / (codes @ codes)
    return scale


def form_of(choice):
    if choice.inputs:
        return {Static: "static", PerRow: "per-row"}[type(choice.inputs)]
    return "weights" if choice.weights else "float"


class Trial:
    """Four of the samples are kept for measuring."""

    def __init__(self, build, draw, samples=24, **calibration):
        rng, builder = np.random.default_rng(0), Builder()
        self.samples = [draw(rng) for _ in range(samples + 4)]
        inputs = [builder.input(name, TensorType.of(value)) for name, value in self.samples[0].items()]
        graph = builder.finish({"y": build(builder, *inputs)})
        context = Context(Config(output=Path(), calibration=calibration), samples=self.samples[4:])
        self.instrumented, context = Instrument()(graph, context)
        self.graph, self.calibrated = Calibrate()(self.instrumented, context)

    def with_profile(self, profile):
        planner = Planner(self.graph, profile, self.calibrated.log)
        self.calibrated = replace(self.calibrated, statistics=profile, planner=planner)

    def quantize(self, calibration=None, edit=None, guard=False, **settings):
        config = Config(output=Path(), calibration=calibration, quantization=settings)
        graph, context = FoldRanges()(self.graph, replace(self.calibrated, config=config))
        self.ranged = edit(graph) if edit else graph
        if guard:
            _, context = Guard()(self.ranged, context)
        plan = InsertScales()(self.ranged, context)[1].plan
        result = context.planner.apply(plan)
        verify(result)
        self.plan, self.decisions = {choice.name: choice for choice in plan.choices.values()}, plan.decisions
        return result

    def decibels(self, quantized, part=...):
        expected, actual = ([interpret(g, x)["y"][part] for x in self.samples[:4]] for g in (self.graph, quantized))
        return decibels(np.array(expected), np.array(actual))
