"""Runs one job as a user would, through `check` or through `submit`."""

import json
from uuid import uuid4

from tests.support.tools import shaderaudit

DRIVERS = ("check", "submit")


class Driver:
    """For `submit`, it has a project of its own on the session's service."""

    def __init__(self, name, request):
        self.name, self.env, self.stack = name, {}, None
        if name == "submit":
            self.stack = request.getfixturevalue("_sqlite_stack")
            self.project = uuid4().hex
            token = self.stack.token(self.project)
            self.env = {"SHADERAUDIT_URL": self.stack.url, "SHADERAUDIT_TOKEN": token}

    def __call__(self, *args, cwd):
        return shaderaudit(self.name, *args, cwd=cwd, env=self.env)

    def report(self, *args, cwd):
        """Gives the exit status and the JSON report."""
        done = self("--format", "json", *args, cwd=cwd)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)
