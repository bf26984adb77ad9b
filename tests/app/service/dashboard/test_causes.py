from tests.support.dashboard import store_job
from tests.support.reports import one_fault_told_three_ways


def test_problems_with_one_cause_are_together_on_the_job_and_project_pages(project):
    job = store_job(project.site.database, project.name, one_fault_told_three_ways())

    text = project.visit.read(f"/jobs/{job}").text
    assert "Problems 1" in text
    assert "3 builds vary with one cause, and 2 more may share it impact: debug, encoding" in text

    text = project.visit.read("/").text
    assert "Open problems 1" in text
    assert text.count("DirectXShaderCompiler PR 8899") == 1
    assert "Has the same cause" in text
    assert "May have the same cause" in text
