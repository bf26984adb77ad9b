"""Lets a comparison be repeated by the first release's rules, to find the id that it gave."""


class Rules:
    """Which rules a comparison follows.

    A problem's id is made of the kinds, impacts and records of findings, and users' waivers hold
    such ids. So a rule that changes any of these must first ask `use_newer_rule`.
    """

    def __init__(self, *, first_release: bool = False) -> None:
        self.first_release = first_release
        self.used_newer_rule = False
        """Whether a newer rule took effect, so that the first release may have said otherwise."""

    def use_newer_rule(self) -> bool:
        """Whether a rule that the first release lacked may take effect. Notes it if so."""
        self.used_newer_rule = not self.first_release
        return self.used_newer_rule
