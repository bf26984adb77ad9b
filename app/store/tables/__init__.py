"""The tables, by subject. Importing this package puts them all in `Base.metadata`."""

from app.store.tables import access, alerts, evidence, history, jobs, keys, reductions, work

__all__ = ["access", "alerts", "evidence", "history", "jobs", "keys", "reductions", "work"]
