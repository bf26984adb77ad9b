import subprocess
import sys
from pathlib import Path

from tests.support.jobs import FLAKY, SOURCES, spec

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def test_schemathesis_finds_no_500_and_no_answer_that_the_document_lacks(service, tmp_path):
    job = service.submit(spec(FLAKY, runs=4), SOURCES)
    service.wait(job)
    # With a real id, the generated requests reach past the 404.
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\njob_id = "{job}"\n')
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--seed", "1"]
    command += [f"{service.url}/api/v1/openapi.json", "--checks", ",".join(CHECKS)]
    command += ["--header", f"Authorization: Bearer {service.token()}", "--max-examples", "12"]
    command += ["--phases", "coverage,fuzzing", "--exclude-operation-id", "rerun_job"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
