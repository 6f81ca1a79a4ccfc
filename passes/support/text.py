"""Text as people save and type it."""

import json
import os
import shlex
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


def quoted(text: str) -> str:
    """As a string of YAML, which reads JSON's."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def split_command(command: str) -> list[str]:
    """The words of a command, as a shell parts them. On Windows a backslash belongs to a path, and escapes nothing."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""
    return list(lexer)
