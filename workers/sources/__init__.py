"""Source trees on their way from an archive to a sandbox."""
