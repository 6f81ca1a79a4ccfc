"""Reading a config file, and explaining its mistakes by line."""

import os
import typing
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from ir import UserError
from ir.errors import nearest
from passes.config.settings import Config, Section
from passes.support.text import read_text

EXAMPLE = "model: model.onnx\noutput: build/model\ncalibration: {data: samples.npz}"
_STANDARD_TAG = "tag:yaml.org,2002:"
# What YAML may take unquoted text for, and the types of the settings that want it so.
_GUESSED_TYPES = {"int": (int, float), "float": (int, float), "bool": (bool,), "timestamp": ()}


def load_config(path: str | os.PathLike[str]) -> Config:
    """YAML or JSON. Relative paths start at the file's folder."""
    file = Path(os.path.expanduser(path))
    if file.suffix.lower() == ".onnx":
        cure = f"`octavo init {file.name}` writes a config for it."
        raise UserError("this is a model, and a config is needed", place=str(file), cure=cure)
    settings, tree = _parse(read_text(file), file)
    if not isinstance(settings, dict):
        cure = f"Write at least this:\n{EXAMPLE}"
        raise UserError("the config holds no `key: value` settings", place=str(file), cure=cure)
    try:
        return Config.model_validate(settings, context=file.absolute().parent)
    except ValidationError as failure:
        raise _explain(failure.errors(), tree, file) from None


def sections(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, type[Section]]]:
    """Each class of settings, after the dotted start of its keys."""
    yield prefix, section
    for key, field in section.model_fields.items():
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from sections(kind, f"{prefix}{key}.")


def _parse(text: str, file: Path) -> tuple[Any, Node]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yaml = YAML(typ="safe", pure=True)
            tree = yaml.compose(text)
            _keep_spelling(tree, Config)
            return tree and yaml.constructor.construct_document(tree), tree
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, problem = f"{file}:{mark.line + 1}" if mark else str(file), getattr(error, "problem", None) or str(error)
        if isinstance(error, DuplicateKeyError):
            key, cure = problem.split('"')[1], "Keep one of them, or merge the two."
            raise UserError(f"the key {key!r} is repeated", place=place, cure=cure) from None
        cure = "Indent with spaces, close each bracket, and put single quotes around text with \\, * or ': ' in it."
        raise UserError(f"the config is not valid YAML: {problem}", place=place, cure=cure) from None


def _keep_spelling(node: Node, annotation: Any) -> None:
    """Keep text such as 1.10, 2024_01_15 or true as it is written, unless its setting takes a number or a boolean."""
    kinds = list(_kinds(annotation))
    section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
    if isinstance(node, ScalarNode):
        readers = _GUESSED_TYPES.get(str(node.tag).removeprefix(_STANDARD_TAG))
        if readers is not None and not any(kind in readers for kind in kinds):
            node.tag = f"{_STANDARD_TAG}str"
    elif isinstance(node, SequenceNode):
        for item in node.value:
            _keep_spelling(item, annotation)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            _keep_spelling(key, str)
            if key.value == "<<":  # it merges another mapping into this one
                _keep_spelling(value, annotation)
            elif section and key.value in section.model_fields:
                _keep_spelling(value, section.model_fields[key.value].annotation)
            elif not section and Any not in kinds:  # a pass's options may be anything
                _keep_spelling(value, annotation)


def _kinds(annotation: Any) -> Iterator[Any]:
    """The plain types that an annotation is made of."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        yield from map(type, arguments)
    elif origin is None:
        yield annotation
    else:
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from _kinds(argument)


def _explain(errors: Sequence[Mapping[str, Any]], tree: Node, file: Path) -> UserError:
    error = min(errors, key=lambda each: each["type"] != "extra_forbidden")  # a misspelt key is also a missing one
    keys, line = _locate(tree, error["loc"])
    place, key = f"{file}:{line}", ".".join(part for part in keys if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        return UserError(f"there is no setting {key!r}", place=place, cure=_suggest(key))
    if error["type"] == "missing" and isinstance(error["loc"][-1], str):
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        return UserError(f"the setting {key!r} is missing", place=place, cure=f"Add it. {_meaning(key)}")
    alternatives = [each for each in errors if _locate(tree, each["loc"])[0] == keys]
    reasons = ", or ".join(dict.fromkeys(map(_reason, alternatives)))
    return UserError(
        f"{key!r} cannot be {error['input']!r:.80}: {reasons}", place=place, cure=f"Correct it. {_meaning(key)}"
    )


def _locate(node: Node, location: Sequence[int | str]) -> tuple[list[int | str], int]:
    """As much of a location as is in the file, and its line."""
    keys, line = [], node.start_mark.line
    for part in location:
        if isinstance(node, MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == str(part)]):
            node, line = pairs[0][1], pairs[0][0].start_mark.line
        elif isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
            node, line = node.value[part], node.value[part].start_mark.line
        else:
            break
        keys.append(part)
    return keys, line + 1


def _reason(error: Mapping[str, Any]) -> str:
    plainer = {
        "model_type": "it must hold `key: value` settings",
        "dict_type": "it must hold `name: value` pairs",
        "tuple_type": "it must be a list",
        "missing": "it has too few items",
    }
    return plainer.get(error["type"], error["msg"].removeprefix("Value error, ").replace("Input should", "it must"))


def _fields_by_key() -> dict[str, FieldInfo]:
    return {prefix + name: field for prefix, section in sections() for name, field in section.model_fields.items()}


def _suggest(key: str) -> str:
    known = _fields_by_key()
    section, _, name = key.rpartition(".")
    if elsewhere := [each for each in known if each.rpartition(".")[2] == name]:
        return f"Check its indentation: it belongs at {' or '.join(map(repr, elsewhere))}."
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    return f"The nearest keys are {nearest(name, siblings)}."


def _meaning(key: str) -> str:
    """The description of a key, or of the one that it lies in."""
    fields = _fields_by_key()
    name = max((each for each in fields if f"{key}.".startswith(f"{each}.")), key=len, default=None)
    return f"{name}: {fields[name].description}" if name else ""
