"""The jobs."""

from sharing_server.admin.views.jobs import JobQuery, find_job, list_jobs, request_run
from sharing_server.api.admin.calls import Call
from sharing_server.api.admin.operations import Operations
from sharing_server.api.context import SERVICE
from sharing_server.jobs.status import JobStatus
from sharing_server.paging import Page

operations = Operations()


@operations.add("GET", "/jobs")
async def get_jobs(call: Call, query: JobQuery) -> Page[JobStatus]:
    """List the jobs, each with its state, lag and last error."""
    return await list_jobs(call.request.app[SERVICE].jobs, query)


@operations.add("POST", "/jobs/{id}/run")
async def run_job(call: Call, id: str) -> JobStatus:
    """Have a worker run a job now. The reply does not wait for the run."""
    call.admin.require_admin_role()
    job = await find_job(call.request.app[SERVICE].jobs, id)
    await call.apply(lambda change: change.note("job.run", job.id, None, None))
    return await request_run(job)
