"""The stage that lints the job's modules together and decides whether the job passed."""

from datetime import datetime

import bitcode
from app.planner import tally
from app.planner.plan import JobView, Plan, Stage


def plan(job: JobView, now: datetime) -> Plan:
    """Lints that the baseline has too are set aside, and do not fail the job."""
    facts = (facts for report in job.reports() for facts in report.lint_facts)
    lints = bitcode.lint(facts) if job.options.lint else ()
    old = set(job.options.baseline.lints if job.options.baseline else ())
    if job.summary.baseline:
        job.summary.baseline.lints = [lint for lint in lints if lint in old]
    tally.finish(job.summary, (lint for lint in lints if lint not in old), now)
    return Plan(Stage.FINISH)
