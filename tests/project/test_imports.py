"""Packages depend on each other in one direction, and on nothing that setup.cfg does not install."""

import ast
import configparser
import re
import sys
from importlib.metadata import packages_distributions

import networkx as nx
import pytest

from tests.support.projects import ROOT

OURS = {"ir": {"ir"}, "runtime": {"runtime"}, "passes": {"ir", "passes", "runtime"}}


def imported_by(package):
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                yield from ((name.partition(".")[0], file) for name in names)


def canonical(distribution):
    return re.sub(r"[-_.]", "-", distribution.lower())


@pytest.mark.parametrize("package", OURS)
def test_a_package_imports_only_what_it_may(package):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = {canonical(re.split("[<>=;]", line)[0]) for line in setup["options"]["install_requires"].splitlines()}
    required.add(canonical(re.split("[<>=;]", setup["options.extras_require"]["text"])[0]))  # imported when needed
    libraries = {name for name, owners in packages_distributions().items() if required & {*map(canonical, owners)}}
    allowed = {*sys.stdlib_module_names, *OURS[package]}
    allowed |= {"numpy", "cffi", "_cffi_backend"} if package == "runtime" else libraries
    assert [(name, file) for name, file in imported_by(package) if name not in allowed] == []


def parts_imported_by(file, root):
    """The packages and loose modules right under the root, wherever in the file the import stands."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, part, *_ = f"{prefix}{alias.name}.".split(".")
                if top == root and part and ((ROOT / root / part).is_dir() or (ROOT / root / f"{part}.py").is_file()):
                    yield part


@pytest.mark.parametrize("root", ["ir", "passes"])
def test_no_circle_of_imports(root):
    """Imports inside functions and under TYPE_CHECKING count too."""
    network = nx.DiGraph()
    for file in (ROOT / root).rglob("*.py"):
        own = file.relative_to(ROOT / root).parts[0].removesuffix(".py")
        network.add_edges_from((own, part) for part in parts_imported_by(file, root) if part != own)
    assert network.number_of_edges() > 20
    assert list(nx.simple_cycles(network)) == []


def test_the_compiler_has_few_loose_modules():
    assert len(list((ROOT / "passes").glob("*.py"))) <= 8
