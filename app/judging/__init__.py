"""Turns results into decisions: what fails a job, what is one problem, what to run next."""
