"""Takes a build to its runs, and its runs to a list of differences.

`context` reads a `Build` into the recipe to be run. `series` decides which runs are needed, and
`runner` has an executor make them. `verdict` leads one build through all of this:

- `lookups` rejects a run that lacked one of the user's files;
- `identity` digests what the runs read, so that later jobs can reuse them;
- `difference`, `recorded` and `shipped` compare the runs with each other, with the user's recorded
  run and with the files that ship, and `problem` gives each kind of difference its id.

`auditor` does that for many builds at once, and `finished` for runs that were made elsewhere.
"""
