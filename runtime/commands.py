"""The commands that work on a bundle: `octavo run`, `bench`, `profile` and `seal`, also as `python -m runtime`."""

import argparse
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from runtime import exits
from runtime.arrays import save_arrays
from runtime.bundle import seal
from runtime.call import StepTime
from runtime.errors import Error, InputError
from runtime.inputs import Array
from runtime.model import Model, load

WIDEST_NAME = 48


def main(argv: Sequence[str] | None = None) -> int:
    """`argv` starts with the command's name."""
    options = _parser().parse_args(argv)
    try:
        return exits.status_of(lambda: options.start(options), Error, label="error: ")
    except BrokenPipeError:
        exits.drop_output()
        return exits.SUCCESS


def _with_model(options: argparse.Namespace) -> int:
    model = load(options.bundle, options.threads)
    inputs = _read_inputs(model, options.inputs) if options.inputs else _invent_inputs(model, dict(options.size))
    options.command(model, inputs, options)
    return exits.SUCCESS


def _seal(options: argparse.Namespace) -> int:
    seal(options.bundle)
    return exits.SUCCESS


def run(model: Model, inputs: Mapping[str, Array], options: argparse.Namespace) -> None:
    """Run a bundle on arrays in files, and describe or save its outputs."""
    outputs = model.run(inputs)
    if options.output:
        _save(outputs, options.output)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}\n{np.array2string(array, threshold=40, precision=5)}")
        if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind == "f":
            print(f"largest in each row: {np.array2string(array.argmax(axis=1), threshold=40)}")


def bench(model: Model, inputs: Mapping[str, Array], options: argparse.Namespace) -> None:
    """Time whole calls of a bundle."""
    model.run(inputs)
    moments = [time.perf_counter()]
    while len(moments) < 4 or moments[-1] - moments[0] < options.seconds:
        model.run(inputs)
        moments.append(time.perf_counter())
    best, median, slow = np.percentile(np.diff(moments) * 1e3, [0, 50, 99])
    print(_conditions(model, inputs))
    print(f"median {median:.4g} ms, best {best:.4g} ms, 99th percentile {slow:.4g} ms, over {len(moments) - 1} runs")


def profile(model: Model, inputs: Mapping[str, Array], options: argparse.Namespace) -> None:
    """Time each step of a bundle, and show its layer, its kernel and its rate."""
    steps = model.profile(inputs, options.runs)
    by_kernel = defaultdict(list)
    for step in steps:
        by_kernel[step.kernel].append(step)
    kernels = [_total(f"{len(group)} of {len(steps)} steps", kernel, group) for kernel, group in by_kernel.items()]
    kernels.sort(key=lambda step: -step.seconds)
    whole = _total("all", "", steps)
    layer_width = min(WIDEST_NAME, max(len(step.layer) for step in [*steps, *kernels, whole]))
    kernel_width = max(map(len, ["kernel", *by_kernel]))
    print(_conditions(model, inputs))
    print(f"{'layer':{layer_width}}  {'kernel':{kernel_width}}         ms   share   GMAC/s")
    for section in (steps, kernels, [whole]):
        for step in section:
            share, rate = step.seconds / (whole.seconds or 1), f"{step.gmacs:8.1f}" if step.macs else ""
            names = f"{step.layer[-WIDEST_NAME:]:{layer_width}}  {step.kernel:{kernel_width}}"
            print(f"{names} {step.seconds * 1e3:10.4f} {share:7.1%} {rate}".rstrip())
        print()


def _total(layer: str, kernel: str, steps: Sequence[StepTime]) -> StepTime:
    return StepTime(layer, kernel, sum(step.macs for step in steps), sum(step.seconds for step in steps))


def _conditions(model: Model, inputs: Mapping[str, Array]) -> str:
    shapes = (f"{name} {list(array.shape)}" for name, array in inputs.items())
    threads = "1 thread" if model.threads == 1 else f"{model.threads} threads"
    return ", ".join([model.target, threads, *shapes])


def _read_inputs(model: Model, arguments: Sequence[str]) -> dict[str, Array]:
    names, inputs = [tensor.name for tensor in model.inputs], {}
    for argument in arguments:
        name = max((each for each in names if argument.startswith(f"{each}=")), key=len, default=None)
        path = argument if name is None else argument[len(name) + 1 :]
        try:
            with open(path, "rb") as file:
                content = np.load(file)
                if not isinstance(content, np.ndarray):
                    inputs.update(content)
                    continue
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is not a .npy or .npz file of plain arrays; write it with np.save") from error
        if name is None and len(names) != 1:
            raise InputError(f"say which input {path} is, as NAME={path}; the model takes {names}")
        inputs[names[0] if name is None else name] = content
    return inputs


def _invent_inputs(model: Model, chosen: Mapping[str, int]) -> dict[str, Array]:
    """Noise for floats, and zeros for the rest, which may be indices."""
    sizes = {size.name: size.high for size in model.sizes if size.given}
    if unknown := chosen.keys() - sizes.keys():
        raise InputError(f"the model has no size {min(unknown)!r}; its sizes are {list(sizes)}")
    for size in model.sizes:
        if not size.low <= chosen.get(size.name, size.low) <= size.high:
            raise InputError(f"{size.name} must be in {size.low}..{size.high}, as 'shapes' in the config decided")
    sizes.update(chosen)
    random, inputs = np.random.default_rng(0), {}
    for name, dtype, dims, *_ in model.inputs:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
        inputs[name] = random.standard_normal(shape).astype(dtype) if dtype.kind == "f" else np.zeros(shape, dtype)
    return inputs


def _save(outputs: Mapping[str, Array], path: str) -> None:
    try:
        save_arrays(outputs, path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def name_and_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, int(size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="octavo", description="Run, time or profile a compiled bundle.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (run, bench, profile):
        own = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        own.set_defaults(start=_with_model, command=command)
        own.add_argument("bundle", help="the folder that the compiler wrote")
        files = "a .npz keyed by input name, NAME=FILE.npy, or FILE.npy for the only input"
        own.add_argument("--threads", type=int, help="by default, all the cores that the process may use")
        if command is run:
            own.add_argument("inputs", nargs="+", metavar="INPUT", help=files)
            own.add_argument("-o", "--output", metavar="FILE.npz", help="save the outputs")
            continue
        own.add_argument("inputs", nargs="*", metavar="INPUT", help=f"{files}; by default, noise")
        sizes = "a symbolic size of the noise; by default its upper bound"
        own.add_argument("--size", type=name_and_size, action="append", default=[], metavar="NAME=N", help=sizes)
        if command is bench:
            own.add_argument("--seconds", type=float, default=2.0, help="how long to measure (default: 2)")
        else:
            own.add_argument("--runs", type=int, default=20, help="how many runs to take the median of (default: 20)")
    own = commands.add_parser("seal", help=seal.__doc__, description=seal.__doc__)
    own.set_defaults(start=_seal)
    own.add_argument("bundle", help="the folder that the compiler wrote")
    return parser
