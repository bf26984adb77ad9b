"""Where shaderaudit keeps its data."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    return Path(os.environ.get("SHADERAUDIT_HOME") or user_data_path("shaderaudit")).absolute()
