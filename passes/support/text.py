"""Text files as people save them."""

import json
from pathlib import Path

from ir import UserError


def read_text(path: Path) -> str:
    """UTF-8, or whichever form of Unicode a byte order mark announces."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(f"the file cannot be read: {error.strerror}", place=str(path), cure="Check its path.") from None
    except UnicodeDecodeError as error:
        place = f"{path}:{len(data[: error.start + 1].splitlines())}"
        raise UserError("the file is not UTF-8 text", place=place, cure="Save it as text, in UTF-8.") from None
