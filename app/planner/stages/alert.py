"""The last stage, at which a driver that sends alerts does so.

It follows the diagnosis, so that problems with one cause make one piece of news.
"""

from datetime import datetime

from app.planner.plan import JobView, Plan, Stage


def plan(job: JobView, now: datetime) -> Plan:
    return Plan(Stage.ALERT)
