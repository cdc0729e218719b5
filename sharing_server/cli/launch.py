"""Binds a server's ports, and runs it in this process or in workers."""

from sharing_server.api.server import bind, run
from sharing_server.api.tls import tls_context
from sharing_server.cli.worker import Companion, Launch, work
from sharing_server.cli.workers import supervise
from sharing_server.config.files import ConfigFiles
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring


def launch(files: ConfigFiles, *companions: Companion, workers: int = 1) -> None:
    settings = files.settings
    listener, metrics_listener = bind(settings.listen, settings.port), None
    ports = {"port": listener.getsockname()[1]}
    if settings.metrics_port is not None:
        metrics_listener = bind(settings.metrics_listen or settings.listen, settings.metrics_port)
        ports["metrics_port"] = metrics_listener.getsockname()[1]
    files.settings = settings.model_copy(update=ports)

    plan = Launch(files, Keyring.from_settings(settings), listener, metrics_listener)
    if workers == 1:
        run(work(plan, companions))
        return
    # Mistakes should end the command, and not each worker over and over.
    tls_context(settings)
    AuditLog.from_settings(settings)
    run(supervise(plan, workers, companions))
