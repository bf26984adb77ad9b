"""`shaderaudit jobs`: lists a project's jobs on the service."""

from argparse import Namespace

from app.cli.parsing import CommandParser, number
from app.client import remote
from app.client.connection import Connection, connect
from app.model.report import Summary
from app.reports import job_phrases
from app.reports.terminal import print_json, print_table, say
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(list_jobs).add_argument
    add("--branch", metavar="NAME", help="List only this branch's jobs.")
    add("--commit", metavar="ID", help="List only this commit's jobs.")
    add("--limit", **number(1, 1000), default=20, help="How many to list; 20 by default.")
    parser.add_format()


def list_jobs(given: Namespace) -> None:
    """List the jobs on the service at SHADERAUDIT_URL, newest first."""
    with connect(load_settings()) as client:
        wanted = {"branch": given.branch, "commit": given.commit, "limit": given.limit}
        found = remote.list_jobs(Connection(client, None), **wanted)
    if given.format == "json":
        print_json({"jobs": [job.model_dump(mode="json") for job in found]})
    elif found:
        heads = ["JOB", "SUBMITTED (UTC)", "BRANCH", "COMMIT", "OUTCOME", "BUILDS"]
        print_table([heads, *map(_row, found)])
    else:
        say("There are no such jobs.")


def _row(job: Summary) -> list[str]:
    origin = " (reported by its client)" if job.published else " (rerun)" * bool(job.rerun_of)
    return [
        f"{job.id:.8}",
        f"{job.created_at:%Y-%m-%d %H:%M}",
        job.branch or "-",
        (job.commit or "-")[: job_phrases.SHORT_DIGEST],
        job_phrases.outcome_word(job) + origin,
        job_phrases.counts_phrase(job) or "-",
    ]
