"""Tells a project's Slack channel when a problem appears, gets worse or clears."""
