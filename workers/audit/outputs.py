"""Sorts the files that a run wrote into those that are compared and those that are left out."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from workers.audit.recipe import Recipe
from workers.commands.paths import is_ignored, under_root
from workers.executors.executor import Ending, WrittenFile
from workers.executors.spool import SpooledFile
from workers.model.results import Output
from workers.model.roles import Role

_MEASUREMENT = "Files in which a run measures itself, as with -ftime-trace, were not compared."
_ASIDE = "Depfiles and logs were not compared."
_TEMPORARY = "Files left in the folder for temporary files were not compared."


class RunOutputs(NamedTuple):
    compared: list[Output]
    contents: dict[str, SpooledFile]
    """By each output's label."""
    left_out: dict[str, str]
    """The other files' paths, each with a sentence that says why."""


def sort_outputs(
    recipe: Recipe, ending: Ending, files: Sequence[WrittenFile], ignored: Sequence[str]
) -> RunOutputs:
    found = RunOutputs([], {}, {f"/tmp/{name}": _TEMPORARY for name in ending.left_behind})
    for file in files:
        step = recipe.steps[file.step]
        role = Role.OTHER if file.output is None else step.outputs[file.output].role
        measurements = (under_root(path, recipe.directory) or path for path in step.measurements)
        if pattern := next((p for p in ignored if is_ignored(file.path, p)), None):
            why = f"Files that match `{pattern}` in `ignore_outputs` were not compared."
            found.left_out[file.path] = why
        elif role is Role.OTHER and any(fnmatchcase(file.path, p) for p in measurements):
            found.left_out[file.path] = _MEASUREMENT
        elif role is Role.OTHER and any(is_ignored(file.path, p) for p in step.asides):
            found.left_out[file.path] = _ASIDE
        else:
            number, content = file.step + 1, file.content
            name = _other_name(file.path) if role is Role.OTHER else role.value
            label = f"{number}:{name}" if len(recipe.steps) > 1 else name
            if label in found.contents:  # A folder that was given more than one PDB.
                label = f"{number}.{len(found.contents) + 1}:{name}"
            found.contents[label] = content
            found.compared.append(
                Output(
                    role=role,
                    path=file.path,
                    digest=content.digest,
                    size=content.size,
                    step=number,
                    label=label,
                )
            )
    return found


def _other_name(path: str) -> str:
    """Keeps a file whose name is a role's from being taken for that role."""
    return f"./{path}" if path in [*Role] else path
