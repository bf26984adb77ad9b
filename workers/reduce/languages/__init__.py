"""Proposes smaller texts for each language. Nothing here compiles: the search tries each one."""
