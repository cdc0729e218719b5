"""Lists the jobs of all webhooks and destinations."""

from collections.abc import Sequence
from typing import cast

from sharing_server.config.push import PushSettings
from sharing_server.jobs.destinations import DestinationJob
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.pushing import PushJob
from sharing_server.jobs.webhooks import WebhookJob
from sharing_server.push.targets import Destination, PushTarget, Webhook, targets_of

AnyPushJob = PushJob[PushSettings]


async def push_jobs(context: JobContext) -> Sequence[AnyPushJob]:
    """Gives the jobs, which are made anew only when the state has changed."""
    state = context.state
    listed_for, jobs = context.listings.get("push", (None, []))
    if listed_for is not state:
        targets = (t for name in state.recipients.with_push() for t in targets_of(state, name))
        jobs = [job_of(context, target) for target in targets]
        context.listings["push"] = state, jobs
    return cast(list[AnyPushJob], jobs)


def job_of(context: JobContext, target: PushTarget[PushSettings]) -> AnyPushJob:
    if target.kind == "webhook":
        return WebhookJob(context, cast(Webhook, target))
    return DestinationJob(context, cast(Destination, target))
