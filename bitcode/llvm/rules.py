"""Lets a comparison be repeated by the first release's rules, to find the id that it gave."""


class Rules:
    """Which rules a comparison follows.

    A problem's id is made of the kinds, impacts and records of findings, and users' waivers hold
    such ids. So a rule that changes any of these must ask `depart` before it takes effect.
    """

    def __init__(self, *, first_release: bool = False) -> None:
        self.first_release = first_release
        self.departed = False
        """Whether a later rule took effect, so that the first release may have said otherwise."""

    def depart(self) -> bool:
        """Whether a rule that the first release lacked may take effect."""
        self.departed = not self.first_release
        return self.departed
