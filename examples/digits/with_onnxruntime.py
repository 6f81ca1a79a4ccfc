"""An ordinary program for ONNX Runtime, which knows nothing of Octavo. See docs/dropin.md."""

from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).parent

session = onnxruntime.InferenceSession(HERE / "digits.onnx")
images = np.load(HERE / "validation.npz")["image"]
guesses = [session.run(None, {"image": image[None]})[0].argmax() for image in images]
print("the first digits:", *guesses[:20])
