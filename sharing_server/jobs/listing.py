"""Lists the jobs that follow from the settings, the database and what has been read lately."""

from collections.abc import Awaitable, Callable, Sequence

from sharing_server.jobs.copy_jobs import copy_jobs
from sharing_server.jobs.foreign import source_jobs
from sharing_server.jobs.job import Job, JobContext
from sharing_server.jobs.pruning_job import pruning_jobs
from sharing_server.jobs.push_listing import push_jobs
from sharing_server.jobs.views import view_jobs

ListJobs = Callable[[JobContext], Awaitable[Sequence[Job]]]
"""A function that lists one family of jobs. It is called every second, so it must be cheap."""

_FAMILIES: Sequence[ListJobs] = (copy_jobs, pruning_jobs, source_jobs, view_jobs, push_jobs)


async def all_jobs(context: JobContext) -> list[Job]:
    return [job for family in _FAMILIES for job in await family(context)]
