"""The stage that lints the job's modules together and decides whether the job passed."""

from datetime import datetime

import bitcode
from app.planner import tally
from app.planner.plan import JobView, Plan, Stage


def plan(job: JobView, now: datetime) -> Plan:
    facts = (facts for report in job.reports() for facts in report.lint_facts)
    tally.finish(job.summary, bitcode.lint(facts) if job.options.lint else (), now)
    return Plan(Stage.FINISH)
