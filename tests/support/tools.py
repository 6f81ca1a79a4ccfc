"""Programs and packages that only some tests need."""

import importlib.util
import os
import shutil

import pytest


def require(*programs, modules=(), files=()):
    """Skips the test if one is missing. .ci/run installs them all, and sets the variable that makes that a failure."""
    missing = [name for name in programs if not shutil.which(name)]
    missing += [name for name in modules if not importlib.util.find_spec(name)]
    missing += [str(path) for path in files if not path.exists()]
    if missing:
        give_up = pytest.fail if os.environ.get("OCTAVO_TESTS_REQUIRE_TOOLS") else pytest.skip
        give_up(f"it needs {', '.join(missing)}")
