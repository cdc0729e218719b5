"""The jobs, as admins see and start them."""

from sharing_server.admin.views.paging import Search
from sharing_server.errors import NotFound
from sharing_server.jobs.job import Job, JobContext
from sharing_server.jobs.listing import all_jobs
from sharing_server.jobs.status import JobStatus, statuses_of
from sharing_server.paging import Page


class JobQuery(Search):
    """Which jobs to list. The search looks at their ids."""

    failing: bool = False
    """List only those whose last run failed."""


async def list_jobs(context: JobContext, query: JobQuery) -> Page[JobStatus]:
    jobs = {job.id: job for job in await all_jobs(context) if query.finds(job.id)}
    if query.failing:
        failing = {key for key, record in (await context.records.all()).items() if record.failures}
        jobs = {id: job for id, job in jobs.items() if job.key in failing}
    page = query.page_of_keys(jobs)
    return Page(await statuses_of(context, [jobs[id] for id in page.items]), page.next_page_token)


async def find_job(context: JobContext, id: str) -> Job:
    for job in await all_jobs(context):
        if job.id.lower() == id.lower():
            return job
    raise NotFound(f"There is no job {id}. A table has jobs only while it is being read.")


async def request_run(job: Job) -> JobStatus:
    """Has a worker run a job now, even if it is up to date or resting after a failure."""
    await job.context.records.request(job.key)
    return (await statuses_of(job.context, [job]))[0]
