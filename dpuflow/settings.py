"""Reads the files that users write by hand, and words what is wrong with them."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from dpuflow.errors import InputError, suggestion

Schema = TypeVar("Schema", bound=BaseModel)

MAX_TEXT_BYTES = 2**22


def beside_the_file(path: Path | str, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)


RelativePath = Annotated[Path, AfterValidator(beside_the_file)]
"""A path that a settings file gives, taken from that file's folder."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error


def check_size(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    if path.is_char_device():
        raise InputError(f"{path}: is a device, not a file")
    if path.is_file() and (size := path.stat().st_size) > limit:
        raise InputError(f"{path}: has {size:,} bytes, and the limit for such a file is {limit:,}")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        check_size(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_names(path: Path) -> tuple[str, ...]:
    """A class on each line. A comment starts with `#` and a space, since `#` and `#1` may be classes."""
    check_size(path)
    lines = (line.strip() for line in read_text(path).split("\n"))
    return tuple(line for line in lines if line and not line.startswith("# "))


def read_toml(path: Path, schema: type[Schema]) -> Schema:
    check_size(path)
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    return validated(document, schema, path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from error


def read_versioned(path: Path, kind: str, version: int, content: str) -> dict[str, Any]:
    """One of dpuflow's own JSON files, whose "format" is `kind`."""
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != kind:
        raise InputError(f"{path}: is not {content}")
    if document.get("version") != version:
        raise InputError(
            f"{path}: has format version {document.get('version')}, and this dpuflow reads {version}"
        )
    return document


def validated(document: object, schema: type[Schema], path: Path) -> Schema:
    try:
        return schema.model_validate(document, context=path.parent)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_worded(first, schema)}") from error


def _worded(fault: ErrorDetails, schema: type[BaseModel]) -> str:
    place, keys = _locate(schema, fault["loc"])
    given, context = fault["input"], fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden" if fault["loc"][-1] in schema.model_fields:
            return f"'{place}' is out of place: '{fault['loc'][-1]}' belongs above the first table"
        case "extra_forbidden":
            return f"unknown key '{place}'. {suggestion(str(fault['loc'][-1]), keys)}"
        case "missing":
            return f"'{place}' is missing"
        case "union_tag_not_found":
            return f"'{place}' needs the key {context['discriminator']}"
        case "union_tag_invalid":
            kinds = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            return f"'{place}' has the unknown kind '{context['tag']}'. {suggestion(context['tag'], kinds)}"
        case "value_error":
            return f"'{place}': {context['error']}" if place else str(context["error"])
    shown = "" if isinstance(given, dict) else f", not {given!r:.60}"
    cause = fault["msg"].removeprefix("Input ").replace("tuple", "list")
    return f"'{place}' {cause[0].lower()}{cause[1:]}{shown}" if place else f"{cause}{shown}"


def _locate(schema: type[BaseModel], location: tuple[int | str, ...]) -> tuple[str, set[str]]:
    """The location as the user wrote it, and the keys allowed in the table that holds it."""
    tables, keys, written = [schema], set[str](), []
    for part in location:
        tagged = [t for t in tables if "kind" in t.model_fields and t.model_fields["kind"].default == part]
        if tagged and len(tables) > 1:
            tables = tagged
            continue
        written.append(f"[{part}]" if isinstance(part, int) else f".{part}")
        if isinstance(part, str):
            keys = {key for table in tables for key in table.model_fields}
            fields = [table.model_fields[part] for table in tables if part in table.model_fields]
            tables = [inner for field in fields for inner in _tables_in(field.annotation)]
    return "".join(written).removeprefix("."), keys


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)
