"""Windows under Wine, with Python and Octavo's dependencies.

`python -m tests.windows.wine` downloads and sets up what the tests need, once. It takes micromamba, for Python.
"""

import configparser
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.projects import ROOT, Outcome

HOME = Path(os.environ.get("OCTAVO_TESTS_WINDOWS") or ROOT / ".venv" / "windows")
PYTHON, PACKAGES, READY = HOME / "python" / "python.exe", HOME / "packages", HOME / "ready"
ZIG = (sys.executable, "-m", "ziglang")
ENVIRONMENT = {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",  # numpy needs Microsoft's C library; nothing needs .NET
    "OPENBLAS_NUM_THREADS": "1",
}


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def run(*command, cwd):
    """Run a Windows program, and meanwhile answer the calls of zig.exe."""
    with tempfile.TemporaryDirectory() as name:
        requests = Path(name)
        environment = os.environ | ENVIRONMENT
        environment["PYTHONPATH"] = f"{windows_path(ROOT)};{windows_path(PACKAGES)}"
        environment["ZIG_REQUESTS"] = windows_path(requests)
        environment["OCTAVO_CACHE"] = windows_path(HOME / "cache")
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)  # Python refuses Wine's files as these
        process = subprocess.Popen(["wine", *map(str, command)], cwd=cwd, env=environment, errors="replace", **pipes)
        while True:
            try:
                out, err = process.communicate(timeout=0.01)
                return Outcome(process.returncode, out, err)
            except subprocess.TimeoutExpired:
                for request in requests.glob("*.request"):
                    _answer(request)


def _answer(request):
    folder, *arguments = map(_unix_path, request.read_text().split("\0")[:-1])
    request.unlink()
    done = subprocess.run([*ZIG, *arguments], cwd=folder, capture_output=True)
    request.with_suffix(".reply").write_bytes(
        bytes([done.returncode]) + (done.stderr if done.returncode else done.stdout)
    )
    request.with_suffix(".reply").rename(request.with_suffix(".answer"))


def _unix_path(text):
    if not re.match(r"[A-Z]:\\", text):
        return text
    return str(HOME / "prefix" / "dosdevices" / text[:2].lower() / text[3:].replace("\\", "/"))


def set_up():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = setup["options"]["install_requires"].splitlines()
    wanted = [line for line in lines if line and not line.startswith("ziglang")] + ["colorama"]  # tqdm's, on Windows
    if READY.is_file() and READY.read_text() == repr(wanted):
        return
    shutil.rmtree(HOME, ignore_errors=True)
    python = ["--prefix", PYTHON.parent, "--platform", "win-64", "--channel", "conda-forge", "python=3.11"]
    environment = os.environ | {"CONDA_OVERRIDE_WIN": "10"}
    subprocess.run(["micromamba", "create", "--yes", *python], env=environment, check=True, stdout=subprocess.DEVNULL)
    wheels = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:", "--target", PACKAGES]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *wheels, *wanted], check=True)

    (PACKAGES / "ziglang").mkdir()
    (PACKAGES / "ziglang" / "__init__.py").touch()
    build, sources = [*ZIG, "cc", "-target", "x86_64-windows-gnu", "-O2", "-s"], Path(__file__).parent
    subprocess.run([*build, sources / "zig.c", "-o", PACKAGES / "ziglang" / "zig.exe"], check=True)
    random_numbers = ["-shared", sources / "bcryptprimitives.c", "-ladvapi32"]
    subprocess.run([*build, *random_numbers, "-o", "bcryptprimitives.dll"], cwd=PYTHON.parent, check=True)
    run(PYTHON, "-c", "import passes.driver.build", cwd=HOME).succeeded()
    READY.write_text(repr(wanted))


if __name__ == "__main__":
    set_up()
