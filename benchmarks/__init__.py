"""Octavo beside ONNX Runtime and OpenVINO: speed, accuracy, compile cost and start-up. See docs/benchmarks.md."""

import os

# Without these the peers report their use over the network. Child processes inherit them.
os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
