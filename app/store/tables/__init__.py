"""The tables, by subject. Importing this package puts them all in `Base.metadata`."""

from app.store.tables import access, alerts, history, jobs, keys, work

__all__ = ["access", "alerts", "history", "jobs", "keys", "work"]
