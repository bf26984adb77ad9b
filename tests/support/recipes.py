"""Recipes for commands that no family has read. It also runs on the Python of Windows."""

from workers.commands.step import Step
from workers.compilers.family import DeclaredOutput
from workers.executors.executor import Recipe
from workers.model.roles import Role


def plain_recipe(toolchain, *commands, outputs=(), optional=(), env=None, shown=()):
    """Each command is its arguments, and is to write these outputs."""
    declared = tuple(
        DeclaredOutput(Role.OTHER, path, optional=path in optional) for path in outputs
    )
    steps = [Step(toolchain.family, (toolchain.name, *args), declared, (), ()) for args in commands]
    toolchains, system = (toolchain,) * len(steps), dict.fromkeys(shown, "")
    return Recipe(tuple(steps), toolchains, ".", "a", "key", env or {}, system)
