from pathlib import Path

import pytest

from app.inputs.job import Changes, make_job
from app.inputs.reading import Source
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

    def load(files, changes=None, take_paths=False, **source):
        write(root, files)
        file = None if "command" in source else Path(next(iter(files)))
        return make_job(Source(file, **source), changes or Changes(), take_paths=take_paths)

    return load
