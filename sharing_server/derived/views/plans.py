"""Fixes all that one computing of a view depends on: its sources' versions, and the day."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from sharing_server import threads
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.derived.views.layout import ViewLayout
from sharing_server.derived.views.sources import SourceVersions
from sharing_server.derived.views.sql.translation import Translation, translate
from sharing_server.derived.views.tasks import FedQuery
from sharing_server.shares.view_locations import ViewDefinition


@dataclass(frozen=True)
class ViewPlan:
    """A view's SQL, translated for its sources as they are now."""

    sources: SourceVersions
    translation: Translation
    layout: ViewLayout
    inputs: dict[str, Any]
    """What the rows follow from, as JSON values. Equal inputs give equal rows."""

    @classmethod
    async def of(cls, tables: TableRegistry, view: ViewDefinition) -> Self:
        """Raises ConfigError for a mistake in the view, and ViewFailure for a fault of a source."""
        sources, today = await SourceVersions.latest(tables, view), datetime.now(UTC).date()
        translation = await threads.compute(translate, view.sql, sources.columns, today)
        inputs = {"tables": sources.versions, "day": str(today) if translation.uses_today else None}
        return cls(sources, translation, ViewLayout.of(view, translation.result), inputs)

    async def query(self) -> FedQuery:
        """Gives the query for DuckDB."""
        translation = self.translation
        return FedQuery(translation.duckdb_sql, translation.scans, await self.sources.files())
