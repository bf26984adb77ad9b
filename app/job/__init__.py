"""Decides what a job does next, from the job's state alone and with no I/O.

A driver stores each `Plan`, has its tasks carried out, hands the outcomes to `outcomes`, and asks
`stages.next_plan` for more whenever no task is left. `check` does so in a loop (`app.client.local`)
and the service does so from transactions (`app.service.batches`).
"""
