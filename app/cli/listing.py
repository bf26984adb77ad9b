"""The two forms of output of the commands that show something other than a job."""

import json
from enum import StrEnum
from typing import Annotated

import typer


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"


FormOption = Annotated[Form, typer.Option("--format", help="The form of the output.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
