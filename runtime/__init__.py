"""Loads a bundle and runs it. This needs only numpy and cffi."""

from runtime.call import StepTime
from runtime.dropin.replacing import replacing_onnxruntime
from runtime.errors import Error, InputError, LoadError
from runtime.manifest import FORMAT_VERSION, Size, Tensor
from runtime.model import Model, Stream, load
from runtime.session import InferenceSession
from runtime.system import usable_cores
