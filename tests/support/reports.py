"""Small models whose builds the report and the budget are tested on."""

import json

import numpy as np
import onnx
import onnxruntime

import runtime
from tests.cases.builder import Graph
from tests.support.projects import Project


class Study(Project):
    """A project around a model that a function builds, with samples to calibrate on, to judge on, and unseen."""

    def __init__(self, folder, build, **settings):
        super().__init__(folder)
        rng = np.random.default_rng(0)
        graph = Graph(rng)
        self.model = graph.model("study", build(graph), 17)
        self.save()
        for name, count in (("samples", 32), ("validation", 24), ("unseen", 48)):
            np.savez(folder / f"{name}.npz", **{key: spec.draw(rng, count) for key, spec in graph.inputs.items()})
        self.configure(**settings)

    def save(self):
        onnx.save(self.model, self.folder / "model.onnx")

    def report(self):
        return json.loads((self.output / "report.json").read_text())

    def feeds(self, split):
        return [{"x": x} for x in np.load(self.folder / f"{split}.npz")["x"]]

    def outputs(self, split):
        """The first output for each sample: ONNX Runtime's in float, and the bundle's."""
        feeds, bundle = self.feeds(split), runtime.load(self.output, 1)
        return self.expected(feeds), np.array([next(iter(bundle.run(feed).values())) for feed in feeds])

    def expected(self, feeds):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        return np.array([session.run(None, feed)[0] for feed in feeds])

    def db(self, split):
        """Of logits, in which an error that all the classes share is none."""
        expected, found = (each.reshape(len(each), -1) for each in self.outputs(split))
        return 10 * np.log10(expected.var(axis=1).sum() / (expected - found).var(axis=1).sum())

    def balance(self):
        """Shifts the last bias so that all classes occur."""
        bias, logits = self.model.graph.initializer[-1], self.expected(self.feeds("samples"))
        bias.raw_data = (onnx.numpy_helper.to_array(bias) - logits.mean(axis=(0, 1))).tobytes()
        self.save()

    def keep_clear_cases(self):
        """Validates on the samples whose best class leads by most. Random weights leave the others to any rounding."""
        leads = np.diff(np.sort(self.expected(self.feeds("unseen"))[:, 0]))[:, -1]
        np.savez(self.folder / "validation.npz", x=np.load(self.folder / "unseen.npz")["x"][np.argsort(-leads)[:24]])

    def label(self, wrong=0):
        """Writes float's own answers as the labels, but for the first few."""
        labels = self.expected(self.feeds("validation"))
        labels = labels.reshape(len(labels), -1)
        labels = labels.argmax(axis=1) if labels.dtype.kind == "f" else labels[:, 0]
        labels[:wrong] += 1
        np.savetxt(self.folder / "labels.txt", labels, "%d")
        return labels


def classifier(graph):
    """Five convolutions, `node0` to `node8`, of which all but the first read `map1` to `map4`; then a dense layer."""
    x = graph.input("x", (1, 16, 8, 8))
    for index in range(1, 6):
        x = graph.op("Relu", graph.conv(x, 16, 16, (3, 3) if index % 2 else (1, 1)), out=f"map{index}")
    return [graph.gemm(graph.op("Flatten", x), 1024, 10, out="logits")]
