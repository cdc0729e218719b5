"""A task for the child process that computes views, with SQL that no translation would give."""

from dataclasses import dataclass

from sharing_server.derived.views.tasks import EngineTask


@dataclass(frozen=True)
class Statement(EngineTask):
    sql: str

    def run(self, engine):
        return engine.run(self.sql)
