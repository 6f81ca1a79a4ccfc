import os
from pathlib import Path

# Compiled kernels are shared between tests and between runs, but not with the user's own builds.
os.environ.setdefault("OCTAVO_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "octavo"))
