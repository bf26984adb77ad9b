"""Validates a large document from outside, at a cost that its mistakes cannot multiply.

Pydantic makes an error for every wrong item and every unknown key, each many times the size of
what it is about. These validators stop at the first wrong item of each list or table.
"""

from collections.abc import Callable, Container
from functools import cache
from itertools import islice
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

Model = TypeVar("Model", bound=BaseModel)

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_MAX_UNKNOWN_KEYS = 10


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
