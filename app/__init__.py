"""What people and CI touch: API, store, dashboard, alerts, report forms and the command line."""

__all__: list[str] = []
