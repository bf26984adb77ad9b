from pathlib import Path

import pytest

from app.inputs.job import Overrides, make_job
from app.inputs.reading import InputOptions
from tests.support.projects import write


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The current folder, with a space and an accent in its name."""
    folder = tmp_path / "my café"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def load(root):
    """Writes files below the root, and makes a job of the first, or of `command`."""

    def load(files, overrides=None, is_local=False, **source):
        write(root, files)
        file = None if "command" in source else Path(next(iter(files)))
        return make_job(InputOptions(file, **source), overrides or Overrides(), is_local=is_local)

    return load
