"""The metrics of each webhook and destination, from its job's record."""

from functools import partial

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from sharing_server.admin.views.push import state_of_push
from sharing_server.database.job_records import JobRecord
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.push_listing import push_jobs

_LABELS = ["kind", "recipient", "name"]


async def push_metrics(context: JobContext) -> list[Metric]:
    counter = partial(CounterMetricFamily, labels=_LABELS)
    sent = counter("sharing_push_sent", "Calls and deliveries that have succeeded")
    size = counter("sharing_push_sent_bytes", "Bytes of data files that were uploaded")
    states = GaugeMetricFamily("sharing_push_state", "1 for its state", labels=[*_LABELS, "state"])
    last = GaugeMetricFamily(
        "sharing_push_last_success_timestamp_seconds", "Its last call or delivery", labels=_LABELS
    )
    jobs = await push_jobs(context)
    records = await context.records.all() if jobs else {}
    for job in jobs:
        record = records.get(job.key) or JobRecord()
        progress, labels = job.progress_in(record.progress), job.id.split(":")
        states.add_metric([*labels, state_of_push(job, record, progress)], 1)
        sent.add_metric(labels, progress.sent)
        if job.kind == "destination":
            size.add_metric(labels, progress.sent_bytes)
        if progress.sent_at:
            last.add_metric(labels, progress.sent_at)
    return [states, sent, size, last]
