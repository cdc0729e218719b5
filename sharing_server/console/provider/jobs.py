"""The page of the jobs."""

from aiohttp import web

from sharing_server.admin.views.jobs import JobQuery, find_job, list_jobs, request_run
from sharing_server.api.context import SERVICE
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.rendering import link

pages = Pages(ConsoleRequest)


@pages.add("/jobs")
async def jobs(page_request: ConsoleRequest) -> web.Response:
    page = await list_jobs(page_request.request.app[SERVICE].jobs, page_request.query(JobQuery))
    return page_request.render("jobs", page=page)


@pages.add("/run-job", "POST")
async def run_job(page_request: ConsoleRequest) -> web.Response:
    page_request.require_changeable()
    job = await find_job(page_request.request.app[SERVICE].jobs, page_request.form["id"])
    await page_request.call.apply(lambda change: change.note("job.run", job.id, None, None))
    await request_run(job)
    next_page = link("jobs", search=page_request.form["search"], done="asked")
    return await page_request.done_outside_the_database(next_page)
