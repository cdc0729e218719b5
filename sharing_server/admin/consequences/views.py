"""Compares a view's SQL before and after a change. What may be wider, it calls lifted."""

from collections.abc import Iterator

from sharing_server.admin.consequences.consequence import Effect
from sharing_server.config.views import ViewSettings
from sharing_server.derived.views.sql.narrowing import is_no_wider


def view_effects(old: ViewSettings, new: ViewSettings | None) -> Iterator[Effect]:
    """Yields what it does to replace a view by another, or by a table."""
    if new is None:
        yield Effect("lifted", "view", "it is no longer a view, so its SQL keeps nothing back")
    elif any(old.tables.get(name) != source for name, source in new.tables.items()):
        yield Effect("lifted", "view", "its view reads other tables, and may show more")
    elif old.words == new.words:
        return
    elif is_no_wider(old.sql, new.sql):
        yield Effect("ended", "view", "its view has fewer rows or columns")
    else:
        yield Effect("lifted", "view", "its view has other SQL, which may show more")
