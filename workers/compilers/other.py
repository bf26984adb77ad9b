"""Any other registered executable. It is given `-o`, and whatever it writes is compared."""

from collections.abc import Callable, Sequence

from workers.compilers.family import SYSTEM, Family, Folders


class Other(Family):
    name = "other"
    opaque = True
    version_flags = ()
    writes_nothing = ()

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return Folders(runtime=SYSTEM)
