"""Takes a build to its runs, and its runs to a verdict.

A `Build` is read into a `Recipe`. A `RunRequest` adds conditions, and becomes a `Task` for an
executor, which returns an `Ending`. The runner turns that into an `Attempt`, which is the reported
`Run` together with its files.
"""
