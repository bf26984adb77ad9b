"""A stopped service on SQLite, for operators' commands that run in the test's own process."""

import hashlib
import io
import json
import shutil
from contextlib import redirect_stdout

from app.cli import run
from app.service import tokens
from app.service.context import open_service
from app.service.store.tables import TokenKind
from workers.settings import load_settings


class Home:
    """It has the project `game`, with a token and three stored `files`, and commands use it."""

    def __init__(self, folder, monkeypatch):
        monkeypatch.setenv("SHADERAUDIT_HOME", str(folder))
        self.folder, self.database = folder, folder / "shaderaudit.sqlite"
        service = open_service(load_settings())
        with service.database.writing() as session:
            tokens.create(session, TokenKind.WRITE, "game", "nightly")
            for content in (b"first file", b"second file", b"third file"):
                with service.blobs.stage([content]) as staged:
                    service.blobs.keep(session, 1, staged)
        service.database.engine.dispose()
        self.files = self.sound_files()

    def sound_files(self):
        stored = sorted(self.folder.glob("blobs/1/*/*"))
        return [f for f in stored if hashlib.sha256(f.read_bytes()).hexdigest() == f.name]

    def listed(self, what):
        with redirect_stdout(io.StringIO()) as printed:
            run([what, "list", "--format", "json"])
        return json.loads(printed.getvalue())[f"{what}s"]

    def erase(self):
        shutil.rmtree(self.folder)
