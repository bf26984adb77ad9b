"""Any other registered executable. It must write its output where `-o` says."""

from workers.compilers.family import Family


class Other(Family):
    name = "other"
    opaque = True
    version_flags = ()
    writes_nothing = ()
