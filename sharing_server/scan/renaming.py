"""Shows a table with column mapping under `renameColumns`, which changes its metadata alone."""

from sharing_server.config.renames import Renames
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.memos import memoized
from sharing_server.policy.refusal import inapplicable
from sharing_server.policy.renamed_columns import once_renamed, shown_names


@memoized
def with_shown_names(
    configuration: TableConfiguration, latest: TableConfiguration, renames: Renames
) -> TableConfiguration:
    """Gives a version's configuration with the names that recipients see.

    One from before the table had column mapping keeps its names, which are those in its files.
    """
    names = shown_names(renames, configuration, once_renamed(latest, renames))
    if not (names and configuration.mapped):
        return configuration
    return configuration.with_column_names(names)


def renaming_takes_copies(renames: Renames, latest: TableConfiguration) -> bool:
    """Whether a table that would go out as it is has the names to be changed in its files."""
    if not renames or latest.mapped:
        return False
    if latest.may_have_deletion_vectors:
        # Streams that read the vectors would go on among other files, under the same table id.
        raise inapplicable(
            "renameColumns: this table has deletion vectors and no column mapping; "
            "set purgeDeletedRows: true as well"
        )
    return True
