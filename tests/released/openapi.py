"""Finds what a client generated from one OpenAPI document would miss in another."""

import json
import re

_WORDING = ("description", "summary", "title", "info", "examples")
_UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")


def broken_promises(old, new):
    yield from _compare(old, new, "")
    before, after = (document["components"]["schemas"] for document in (old, new))
    operations = [each for methods in old["paths"].values() for each in methods.values()]
    sent = _named_in([each.get("requestBody") for each in operations], before)
    received = _named_in([each["responses"] for each in operations], before)
    for name in before.keys() & after.keys():
        was, now = ({*schemas[name].get("required", [])} for schemas in (before, after))
        if name in sent and now - was:
            yield f"{name} now requires {now - was}"
        if name in received and was - now:
            yield f"{name} no longer promises {was - now}"


def _named_in(part, schemas):
    """The schemas that it refers to, directly or not."""
    found, pending = set(), [part]
    while pending:
        names = {*re.findall(r"#/components/schemas/([\w-]+)", json.dumps(pending.pop()))} - found
        found |= names
        pending += [schemas[name] for name in names]
    return found


def _compare(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        holds_names = path.endswith("/properties")
        for key, value in old.items():
            if holds_names or not _is_harmless(key, value, new.get(key)):
                if key in new:
                    yield from _compare(value, new[key], f"{path}/{key}")
                else:
                    yield f"{path}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and not path.endswith("/default"):
        for item in old:
            if all(any(_compare(item, candidate, path)) for candidate in new):
                yield f"{path} has lost or changed {item}"
    elif old != new:
        yield f"{path} was {old} and is {new}"


def _is_harmless(key, was, now):
    if key in _UPPER_LIMITS:
        return now is None or now >= was
    if key in _LOWER_LIMITS:
        return now is None or now <= was
    if key == "default" and was is None:  # FastAPI leaves it out of the schemas of answers.
        return now is None
    return key in _WORDING or (key == "required" and isinstance(was, list))
