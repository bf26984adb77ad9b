"""Reads what Visual Studio knows of a build: its projects, and the logs of what they ran."""
