"""The config's JSON Schema and its page in the manual. `python -m passes.config.reference docs` writes both."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from passes.config.file import sections
from passes.config.settings import Config

_INTRODUCTION = """\
# The config

<!-- Made from passes/config/settings.py by `python -m passes.config.reference docs`. -->

A config is a YAML or JSON file, and three lines are a whole one. `octavo init model.onnx` writes a commented one.

```yaml
model: digits.onnx
output: build/digits
calibration: {data: calibration.npz}
```

Relative paths start at the config's folder, and `~` is your home. An unknown or repeated key is an error.
For completion in an editor, point it at [config.schema.json](config.schema.json), which `octavo --schema` prints too.
The [glossary](glossary.md) defines words such as bundle, code, run and wide layer.
"""


def schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Config.model_json_schema() | {"required": ["model", "output"]}, indent=2) + "\n"


def page() -> str:
    return "\n".join(_lines()) + "\n"


def _lines() -> Iterator[str]:
    yield _INTRODUCTION.rstrip()
    for prefix, section in sections():
        yield f"\n## `{prefix[:-1]}`\n" if prefix else "\n## Top level\n"
        yield "| Key | Default | Meaning |\n| --- | --- | --- |"
        properties = section.model_json_schema()["properties"]
        for key, field in section.model_fields.items():
            options = (properties[key], *properties[key].get("anyOf", ()))
            choices = [f"`{choice}`" for option in options for choice in option.get("enum", ())]
            meaning = " ".join(str(field.description).split())
            if not all(choice in meaning for choice in choices):
                meaning += f" One of {', '.join(choices)}."
            yield f"| `{key}` | {_default(field)} | {meaning} |"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.default[0] if isinstance(field.default, tuple) and field.default else field.default
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{str(value).lower()}`" if isinstance(value, str | bool | int) else ""


if __name__ == "__main__":
    Path(sys.argv[1], "config.md").write_text(page(), encoding="utf-8")
    Path(sys.argv[1], "config.schema.json").write_text(schema(), encoding="utf-8")
