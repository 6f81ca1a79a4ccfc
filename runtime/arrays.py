"""Writing arrays to a file."""

import os
import zipfile
from collections.abc import Mapping

import numpy as np

from runtime.inputs import Array


def save_arrays(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """As np.savez does, which would take an array named "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
