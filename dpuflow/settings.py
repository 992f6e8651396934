"""Reads the files that users write by hand, and words what is wrong with them."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from dpuflow.errors import InputError, suggestion

Schema = TypeVar("Schema", bound=BaseModel)

MAX_TEXT_BYTES = 2**22
_UNION_MEMBER = re.compile(r"constrained-|function-|(tuple|list|literal)\[")
"""How pydantic names the choice of a union that it tried."""


class Spec(BaseModel):
    """Part of a recipe or a manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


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
        # Another version explains unknown keys, and a misspelt key explains a missing one.
        first = min(
            error.errors(), key=lambda own: (own["loc"] != ("version",), own["type"] != "extra_forbidden")
        )
        raise InputError(f"{path}: {_worded(first, schema)}") from error


def _worded(fault: ErrorDetails, schema: type[BaseModel]) -> str:
    place, keys = _locate(schema, fault["loc"])
    given, context = fault["input"], fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden" if fault["loc"][-1] in schema.model_fields:
            return f"'{place}' is out of place: '{fault['loc'][-1]}' belongs above the first table"
        case "extra_forbidden" if len(fault["loc"]) == 1 and (table := _table_with(schema, place)):
            return f"'{place}' is out of place: it belongs under [{table}]"
        case "extra_forbidden":
            return f"unknown key '{place}'. {suggestion(str(fault['loc'][-1]), keys)}"
        case "missing":
            return f"'{place}' is missing"
        case "union_tag_not_found":
            return f"'{place}' needs the key {context['discriminator']}"
        case "union_tag_invalid":
            kinds = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            return f"'{place}' has the unknown kind '{context['tag']}'. {suggestion(context['tag'], kinds)}"
        case "literal_error" if isinstance(given, str) and "'" in context["expected"]:
            choices = re.findall("'(.*?)'", context["expected"])
            return f"'{place}' should be {context['expected']}, not {given!r:.60}.{_nearest(given, choices)}"
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"{repr(place) if place else 'it'} should be a table of keys, not {given!r:.60}"
        case "tuple_type" if isinstance(given, dict):
            return f"'{place}' should be a list of tables; in TOML, write [[{place}]]"
        case "value_error":
            return f"'{place}': {context['error']}" if place else str(context["error"])
    shown = "" if isinstance(given, dict) else f", not {given!r:.60}"
    cause = fault["msg"].removeprefix("Input ").replace("tuple", "list")
    return f"'{place}' {cause[0].lower()}{cause[1:]}{shown}" if place else f"{cause}{shown}"


def _nearest(given: str, choices: list[str]) -> str:
    return f" {hint}" if (hint := suggestion(given, choices)).endswith("?") else ""


def _table_with(schema: type[BaseModel], key: int | str) -> str | None:
    """The one table at the top of the file that has this key."""
    tables = {
        name
        for name, field in schema.model_fields.items()
        if any(key in table.model_fields for table in _tables_in(field.annotation))
    }
    return tables.pop() if len(tables) == 1 else None


def _locate(schema: type[BaseModel], location: tuple[int | str, ...]) -> tuple[str, set[str]]:
    """The location as the user wrote it, and the keys allowed in the table that holds it."""
    tables, keys, written = [schema], set[str](), []
    for part in location:
        tagged = [t for t in tables if "kind" in t.model_fields and t.model_fields["kind"].default == part]
        if tagged and len(tables) > 1:
            tables = tagged
            continue
        if _UNION_MEMBER.match(str(part)) and not tables:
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


def missing_file(path: Path, context: str = "") -> InputError:
    if path.is_dir():
        return InputError(f"{path}: is a folder, not a file{context}")
    neighbours = [own.name for own in path.parent.glob("*")] if path.parent.is_dir() else []
    hint = _nearest(path.name, neighbours)
    return InputError(f"{path}: no such file{context}{hint and '.'}{hint}")
