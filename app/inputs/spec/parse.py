"""Reads a spec from JSON or TOML, and says where it is wrong and what was probably meant.

A bad document must not cost more memory than a good one. So JSON is measured before it is parsed,
and validation stops at the first wrong item, where Pydantic would make an error for each.
"""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Container, Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, core_schema

from app.inputs.spec.document import BuildSpec, JobSpec, SpecError
from app.inputs.spec.expand import MAX_BUILDS
from app.policy import Policy, Waiver
from workers.model.request import Against

Model = TypeVar("Model", bound=BaseModel)

MAX_TABLES = 3_000_000
MAX_VALUES = 12_000_000
"""With MAX_TABLES, for a spec that the service is sent: room for 250,000 long commands."""
MAX_COMPLAINTS = 5
_MAX_UNKNOWN_KEYS = 10
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_CHUNK = 1 << 20

Location = tuple[int | str, ...]
LineFinder = Callable[[Location], int | None]

# Each table of the document: its model, and where a key of it belongs.
_TABLES: dict[tuple[str, ...], tuple[type[BaseModel], str]] = {
    (): (JobSpec, "at the top, above the first table"),
    ("builds",): (BuildSpec, "in one of `builds`"),
    ("policy",): (Policy, "under `policy`"),
    ("policy", "waivers"): (Waiver, "in one of `policy.waivers`"),
    ("builds", "against"): (Against, "under a build's `against`"),
}
_WORDS = 'must be a list of words, such as ["-Zi", "-Qembed_debug"]'
_EXPECTED = {
    "command": 'must be one string, or a list of strings such as ["dxc", "-T", "ps_6_0", "a.hlsl"]',
    "steps": "must be a list of 1 to 32 commands, each one string or a list of strings",
    "flags": _WORDS,
    "builds": "must be a list of at least one build (in TOML, each starts with [[builds]])",
    "waivers": "must be a list of at most 1,000 (in TOML, each starts with [[policy.waivers]])",
    "names": "must be a list of 1 to 100 names of builds",
    "link": "must be a URL that starts with https:// or http://",
    "ci_url": "must be a URL that starts with https:// or http://",
}
_JSON_HINTS = {
    "Invalid \\": "write each backslash twice",
    "Expecting value": "JSON allows no comments, and no comma after a last item",
    "Expecting property": "keys need double quotes, and no comma may follow the last",
}
_TOML_HEADER = re.compile(r"\s*(\[\[?)\s*([\w. -]+?)\s*\]")
_TOML_HINTS = {
    "Unescaped '\\'": "put a string with backslashes in 'single quotes'",
    "Invalid hex value": "put a string with backslashes in 'single quotes'",
    "Invalid value": 'text needs quotes, as in name = "tonemap"',
    "Illegal character": "a quote may be missing",
    "Cannot declare": "each build starts with [[builds]], in double brackets",
    "Cannot overwrite": "the key is given twice; is a [[builds]] line missing above it?",
    "Expected '='": "write key = value",
    "Unclosed array": "a comma or a closing bracket may be missing",
}


def parse_json(data: bytes) -> JobSpec:
    check_json_size(data, MAX_TABLES, MAX_VALUES)
    document = load_json(data)
    _check_lists(document)
    return validate(document)


def _check_lists(table: object, depth: int = 0) -> None:
    """Refuses a list such as `builds` by its length, before each item has become a model."""
    for key, value in table.items() if isinstance(table, dict) and depth < 2 else ():
        if isinstance(value, list) and len(value) > MAX_BUILDS:
            raise SpecError(
                f"`{key:.100}` has {len(value):,} items, and the limit is {MAX_BUILDS:,}: "
                "split the job into several"
            )
        _check_lists(value, depth + 1)


def check_json_size(data: bytes, most_tables: int, most_values: int) -> None:
    """Refuses JSON that is too much to parse, as when each `{},` in it would take 70 bytes."""
    tables = values = 0
    for piece in _outside_strings(data):
        tables += piece.count("{") + piece.count("[")
        values += piece.count(",") + piece.count(":")
        if tables > most_tables:
            raise SpecError(f"it has more than the limit of {most_tables:,} objects and lists")
        if values > most_values:
            raise SpecError(f"it has more than the limit of {most_values:,} keys and values")


def _outside_strings(data: bytes) -> Iterator[str]:
    chunks = (data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))
    is_inside, escape = False, ""
    for chunk in codecs.iterdecode(chunks, json.detect_encoding(data), "replace"):
        text = (escape + chunk).replace("\\\\", "").replace('\\"', "")
        escape = "\\" * text.endswith("\\")
        parts = text.split('"')
        yield "".join(parts[is_inside::2])
        is_inside ^= len(parts) % 2 == 0


def load_json(data: bytes | str) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise SpecError(f"{place}: not valid JSON: {_hinted(error.msg, _JSON_HINTS)}") from error
    except RecursionError as error:
        raise SpecError("the JSON is nested too deeply") from error
    except ValueError as error:
        raise SpecError(f"not valid JSON: {error}") from error


def parse_toml(text: str) -> JobSpec:
    return validate(_load_toml(text), lambda location: _toml_line(text, location))


def parse_policy(text: str) -> Policy:
    """Reads a policy file. Its keys are at the top, or all under `policy` as in a manifest."""
    document = _load_toml(text)
    table = ("policy",) if list(document) == ["policy"] else ()
    keys = document["policy"] if table else document
    return validate_policy(keys, lambda location: _toml_line(text, (*table, *location)))


def validate(document: object, line_of: LineFinder = lambda _: None) -> JobSpec:
    if not isinstance(document, dict):
        raise SpecError('a spec is an object, such as {"builds": [{"command": "dxc ..."}]}')
    try:
        return validate_quickly(JobSpec, document)
    except ValidationError as failure:
        raise _explained(failure, line_of) from failure


def validate_policy(keys: object, line_of: LineFinder = lambda _: None) -> Policy:
    try:
        return validate_quickly(Policy, keys)
    except ValidationError as failure:
        raise _explained(failure, line_of, within=("policy",)) from failure


def validate_quickly(model: type[Model], document: object) -> Model:
    """Does what `model.model_validate` does, but raises only the first few errors."""
    return cast(Model, _validator(model).validate_python(document))


@cache
def _validator(model: type[BaseModel]) -> SchemaValidator:
    # Without the flag, the validators that the classes already have would be used instead.
    return SchemaValidator(_fail_fast(model.__pydantic_core_schema__), _use_prebuilt=False)


def _fail_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_fail_fast, schema))
    if not isinstance(schema, dict):
        return schema
    copy = {key: value if key == "default" else _fail_fast(value) for key, value in schema.items()}
    if copy.get("type") in _COLLECTIONS:
        copy["fail_fast"] = True
    if copy.get("type") == "model-fields":
        return core_schema.no_info_before_validator_function(_trimmer(copy["fields"]), copy)
    return copy


def _trimmer(fields: Container[str]) -> Callable[[Any], Any]:
    def trim(table: Any) -> Any:
        if not isinstance(table, dict) or len(table) <= _MAX_UNKNOWN_KEYS:
            return table
        unknown = islice((key for key in table if key not in fields), _MAX_UNKNOWN_KEYS)
        return {key: table[key] for key in (*(key for key in table if key in fields), *unknown)}

    return trim


def _load_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise SpecError("the TOML is nested too deeply") from error
    except ValueError as error:
        raise SpecError(f"not valid TOML: {_hinted(str(error), _TOML_HINTS)}") from error


def _explained(failure: ValidationError, line_of: LineFinder, within: Location = ()) -> SpecError:
    """`within` is where in a spec the document that failed would stand."""
    errors = failure.errors(include_url=False)
    # A misspelt key is also a missing one, and the spelling is the news.
    errors = [error for error in errors if error["type"] == "extra_forbidden"] or errors
    complaints = dict(_complaint(error, within) for error in errors[:MAX_COMPLAINTS])
    lines = [
        (f"line {line}: " if (line := line_of(location)) else "") + f"{_key(location)} {what}"
        for location, what in complaints.items()
    ]
    text = "\n".join(lines)
    return SpecError(text.replace("policy.waivers", "waivers") if within else text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word[:100].lower().replace("-", "_"), list(known), n=1)
    return f"did you mean `{close[0]}`?" if close else ""


def _hinted(message: str, hints: dict[str, str]) -> str:
    return ": ".join([message, *(hints[start] for start in hints if message.startswith(start))])


def _complaint(error: ErrorDetails, within: Location) -> tuple[Location, str]:
    location = tuple(part for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return location, f"is not a key: {_advice(location, within)}"
    if error["type"] == "missing":
        return location, "is missing"
    for key in ("command", "steps"):
        if key in location:
            return location[: location.index(key) + 1], _EXPECTED[key]
    # A waiver's `builds` is a pattern, not the list.
    if location and location[-1] in _EXPECTED and "builds" not in location[1:]:
        return location, _EXPECTED[str(location[-1])]
    message = re.sub(r"^Value error, ", "is wrong: ", error["msg"])
    message = re.sub(r"^(Input|String|List) should", "must", message)
    message = re.sub(r"a valid dictionary.*", "a table of keys", message)
    if error["type"] == "enum":
        choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
        message = "; ".join(filter(None, [message, did_you_mean(str(error["input"]), choices)]))
    return location, message


def _advice(location: Location, within: Location) -> str:
    key = str(location[-1])
    table = tuple(part for part in (*within, *location[:-1]) if isinstance(part, str))
    if table not in _TABLES:
        return "the API's OpenAPI document lists the keys"
    for name, (model, place) in _TABLES.items():
        if key in model.model_fields and name[: len(within)] == within:
            return f"it belongs {_TABLES[()][1] if name == within else place}"
    keys = _TABLES[table][0].model_fields
    return did_you_mean(key, keys) or f"the keys here are {', '.join(sorted(keys))}"


def _key(location: Location) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in location)
    return f"`{path.lstrip('.')}`"


def _toml_line(text: str, location: Location) -> int | None:
    """The line of the key or table nearest to `location`. tomllib keeps no positions."""
    best, depth = None, 0
    table: Location = ()
    counts: dict[Location, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TOML_HEADER.match(line[:200]):
            table = ()
            parts = [part.strip() for part in header[2].split(".")]
            for at, part in enumerate(parts, 1):
                table = (*table, part)
                if at == len(parts) and header[1] == "[[":
                    counts[table] = counts.get(table, -1) + 1
                if table in counts:
                    table = (*table, counts[table])
            here = table
        elif "=" in line:
            here = (*table, *(part.strip(" \t\"'") for part in line.partition("=")[0].split(".")))
        else:
            continue
        shared = min(len(here), len(location))
        if shared > depth and here[:shared] == location[:shared]:
            best, depth = number, shared
    return best
