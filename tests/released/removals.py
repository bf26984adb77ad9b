"""What today's code drops or changes on purpose. CHANGELOG.md gives each upgrade step."""

import json
import re


def _property(schemas, complaint):
    return f"/components/schemas/({schemas})/properties/{complaint}"


# Each pattern matches a whole complaint from `lost`, `missing_fields` or `broken_promises`.
INTENDED = {
    "No rule of an earlier release is kept to find the id that it gave a problem": [
        r"\S*problems\[\d*\]\.former_ids is gone",
        r"\S*\.former_problems is gone",
        r"\S*findings\[\d*\]\.formerly is gone",
        r"\.Finding\.parameters\.formerly.*",
        r"\.FindingOutline is gone",
        _property("Problem", "former_ids is gone"),
        _property("BuildReport", "former_problems is gone"),
        _property("Finding", "formerly is gone"),
        "/components/schemas/FindingOutline is gone",
    ],
    "Nor is one kept to find the identity that it gave a build": [
        _property("Reads", "former_inputs is gone"),
    ],
    "A compile that is skipped is trouble unless the user rules it out": [
        _property("JobSpec|Summary|ReportDocument", "strict/default was False and is True"),
    ],
    "A variable may have any name that the system allows": [
        _property("JobSpec|BuildSpec", r"env/patternProperties/\S+ is gone"),
    ],
}

RENAMED_SCHEMAS = {"Sighting": "Witness"}
"""In the OpenAPI document. Their fields are held to the same promises under the new name."""


def with_new_names(document):
    text = json.dumps(document)
    for old, new in RENAMED_SCHEMAS.items():
        text = re.sub(rf'(?<=["/]){old}(?=")', new, text)
    return json.loads(text)


def unintended(complaints):
    patterns = [pattern for group in INTENDED.values() for pattern in group]
    return [each for each in complaints if not any(re.fullmatch(p, each) for p in patterns)]
