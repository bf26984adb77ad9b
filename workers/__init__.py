"""What a build does when repeated: commands, toolchains, sandboxes, runs and diagnosis."""

__all__: list[str] = []
