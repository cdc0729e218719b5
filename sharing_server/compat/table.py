"""Every released Python name that has changed, and what it is now. Names leave out the package."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Now:
    """What has become of a released `module` or `module:name`."""

    place: str | None = None
    """None if it is where it was. A module's names go with it, unless they have a row."""
    members: Mapping[str, str] = field(default_factory=dict)
    """A class's renamed attributes. A `module:function` stands in for a method that is gone."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    """The renamed arguments of a function, or of any method of a class."""


_CONFIGURATION = {"definition": "configuration"}

RELEASED = {
    "access.allowances": Now("access.limits"),
    "access.allowances:Allowance": Now("access.limits:RecipientLimits"),
    "access.allowances:Allowances": Now("access.limits:LimitsByRecipient"),
    "access.directory": Now("access.authenticator"),
    "access.directory:Directory": Now("access.authenticator:Authenticator"),
    "access.registry": Now("access.recipient_store"),
    "access.registry:Registry": Now("access.recipient_store:RecipientStore"),
    "access.profiles:utc_text": Now("config.recipients:utc_text"),
    "access.shares:shares_of": Now("access.offer:shares_of"),
    "api.context:Service": Now(members={"site": "state"}, arguments={"site": "state"}),
    "api.context:allowance_of": Now("api.context:limits_of"),
    "api.context:site_of": Now("api.context:state_of"),
    "api.records": Now("api.middleware"),
    "api.site": Now("state"),
    "api.site:Site": Now(
        "state:ServerState",
        members={
            "directory": "authenticator",
            "allowances": "recipient_limits",
            "call": "compat.adapters:call_of",
        },
        arguments={"directory": "authenticator", "allowances": "recipient_limits"},
    ),
    "api.streaming:replying": Now(arguments={"last_words": "trailer"}),
    "api.streaming:send": Now(arguments={"last_words": "trailer"}),
    "cli.credentials:Credential": Now("admin.credentials:Credential"),
    "cli.credentials:USUAL_LIFETIME": Now("admin.credentials:USUAL_LIFETIME"),
    "cli.credentials:duration": Now("admin.credentials:duration"),
    "cli.credentials:expiry": Now("admin.credentials:expiry"),
    "cli.credentials:now": Now("admin.credentials:now"),
    "cli.credentials:renewed_expiry": Now("admin.credentials:renewed_expiry"),
    "cli.preparing": Now("compat.adapters"),
    "cli.trial": Now("admin.table_check"),
    "cli.trial:try_tables": Now("compat.adapters:try_tables"),
    "delta.arrow_types": Now("delta.schema.arrow_types"),
    "delta.bitmaps": Now("delta.actions.bitmaps"),
    "delta.bitmaps:Vector": Now("delta.actions.bitmaps:DeletionVector"),
    "delta.bounds": Now("delta.skipping.bounds"),
    "delta.cache:Piece": Now("delta.cache:Weighed"),
    "delta.catalog_table": Now("catalogs.catalog_table"),
    "delta.changes:Change": Now(members=_CONFIGURATION, arguments=_CONFIGURATION),
    "delta.changes:read_changes": Now(arguments={"head": "snapshot"}),
    "delta.checkpoint": Now("delta.log.checkpoint"),
    "delta.checkpoint:read_files": Now("compat.adapters:read_files"),
    "delta.checkpoint:read_definition": Now("delta.log.checkpoint:read_configuration"),
    "delta.commit": Now("delta.log.commit"),
    "delta.commit:blaming": Now("delta.log.commit:decoding_log_file"),
    "delta.commit_times": Now("delta.log.commit_times"),
    "delta.definition": Now("delta.configuration"),
    "delta.definition:Definition": Now(
        "delta.configuration:TableConfiguration", members={"configuration": "properties"}
    ),
    "delta.deletion_vectors": Now("delta.actions.deletion_vectors"),
    "delta.discovery": Now("catalogs.discovery"),
    "delta.files": Now("delta.actions.file_batch"),
    "delta.intervals": Now("delta.skipping.intervals"),
    "delta.keys": Now("delta.actions.keys"),
    "delta.listing": Now("delta.log.listing"),
    "delta.listing:Listing": Now("delta.log.listing:LogListing"),
    "delta.listing:Step": Now("delta.log.listing:CommitFile"),
    "delta.log:Lineage": Now("delta.log.delta_log:LogGeneration"),
    "delta.log:Log": Now(
        "delta.log.delta_log:DeltaLog",
        members={"definition": "configuration", "lineage": "generation"},
        arguments={"lineage": "generation"},
    ),
    "delta.parquet_columns": Now("delta.parquet.ranged_reads"),
    "delta.predicate": Now("delta.skipping.predicate"),
    "delta.ratified": Now("catalogs.ratified"),
    "delta.replay": Now("delta.log.replay"),
    "delta.schema:Column": Now("delta.schema.columns:Column"),
    "delta.schema:Schema": Now("delta.schema.columns:Schema"),
    "delta.selection": Now("delta.actions.file_set"),
    "delta.selection:Part": Now("delta.actions.file_set:MaskedBatch"),
    "delta.selection:Selection": Now("delta.actions.file_set:FileSet"),
    "delta.skipping:MightMatch": Now("delta.skipping.evaluation:MightMatch"),
    "delta.skipping:skip_files": Now(
        "delta.skipping.evaluation:skip_files", arguments=_CONFIGURATION
    ),
    "delta.statistics:Number": Now("delta.statistics.json_stats:Number"),
    "delta.statistics:Path": Now("delta.statistics.json_stats:Path"),
    "delta.statistics:live_rows": Now("delta.statistics.json_stats:live_rows"),
    "delta.statistics:parse_stats": Now("delta.statistics.json_stats:parse_stats"),
    "delta.statistics:read_fields": Now("delta.statistics.json_stats:read_fields"),
    "delta.struct_stats": Now("delta.statistics.struct_stats"),
    "delta.table:Head": Now(
        "delta.snapshot:LatestSnapshot", members=_CONFIGURATION, arguments=_CONFIGURATION
    ),
    "delta.table:Table": Now(members={"head": "latest_snapshot"}, arguments={"head": "snapshot"}),
    "delta.tables": Now("catalogs.registry"),
    "delta.tables:Tables": Now("catalogs.registry:TableRegistry"),
    "delta.totals": Now("delta.log.totals"),
    "delta.unity": Now("catalogs.unity"),
    "delta.unity:Entry": Now("catalogs.unity:CatalogEntry"),
    "delta.unity:UnityCatalog": Now(
        "catalogs.unity:UnityCatalog", members={"lease": "credentials"}
    ),
    "delta.values": Now("delta.schema.values"),
    "delta.visible_stats": Now("delta.statistics.visible_stats"),
    "delta.watcher:Watcher": Now(arguments={"head": "snapshot"}),
    "delta.z85": Now("delta.actions.z85"),
    "delta.visible_stats:visible_stats": Now("compat.adapters:visible_stats"),
    "follow.downloads:with_local_files": Now("compat.follow:with_local_files"),
    "follow.json_lines": Now("rows.json_lines"),
    "follow.kernel": Now("compat.follow"),
    "follow.reading": Now("compat.follow"),
    "follow.replies:Piece": Now("follow.pieces:Piece"),
    "follow.row_bag:RowBag": Now(members={"take_from": "compat.follow:take_from"}),
    "policy.policy:Policy": Now(
        members={"slice": "partition_filter", "view": "fingerprint"},
        arguments={"slice": "partition_filter", "definition": "configuration"},
    ),
    "policy.policy:require_fitting": Now(arguments=_CONFIGURATION),
    "policy.redaction:Redaction": Now(members={"view": "fingerprint"}, arguments=_CONFIGURATION),
    "policy.slices": Now("policy.partition_filter"),
    "policy.slices:Slice": Now("policy.partition_filter:PartitionFilter", arguments=_CONFIGURATION),
    "protocol.call": Now("protocol.request"),
    "protocol.call:Call": Now("compat.adapters:Call"),
    "protocol.call:require_same_table": Now("scan.granted_table:require_same_table"),
    "protocol.client:Client": Now(members={"choose_format": "compat.adapters:choose_format"}),
    "protocol.directories:directory_reply": Now(arguments={"call": "request"}),
    "protocol.file_lines:FileLines": Now(arguments=_CONFIGURATION),
    "protocol.hints:apply_predicates": Now("compat.adapters:apply_predicates"),
    "protocol.id_order": Now("scan.id_order"),
    "protocol.metadata:metadata_reply": Now(arguments={"call": "request"}),
    "protocol.range_pages": Now("scan.range_pages"),
    "protocol.ranges:range_reply": Now(arguments={"call": "request"}),
    "protocol.refresh:Refresh": Now(arguments={"call": "request"}),
    "protocol.served_urls": Now("scan.served_urls"),
    "protocol.served_urls:verify_served_url": Now(
        "scan.served_urls:verify_served_url", arguments={"directory": "authenticator"}
    ),
    "protocol.snapshots:snapshot_reply": Now(arguments={"call": "request"}),
    "protocol.table_lines:metadata_line": Now(arguments=_CONFIGURATION),
    "protocol.table_urls": Now("scan.table_urls"),
    "protocol.versions": Now("compat.adapters"),
    "protocol.views": Now("compat.adapters"),
    "protocol.views:Candidates": Now(
        "scan.sources:Candidates", members=_CONFIGURATION, arguments=_CONFIGURATION
    ),
    "rewrite.columns": Now("rows.columns"),
    "rewrite.copying:can_stay": Now(arguments={"order": "task"}),
    "rewrite.copying:could_stay": Now(arguments={"order": "task"}),
    "rewrite.copying:write_copy": Now(arguments={"order": "task"}),
    "rewrite.making:make_copy": Now("compat.adapters:make_copy"),
    "rewrite.orders": Now("rewrite.tasks"),
    "rewrite.orders:Order": Now(
        "rewrite.tasks:CopyTask", members={"recipe": "spec"}, arguments={"recipe": "spec"}
    ),
    "rewrite.orders:filled": Now("rewrite.tasks:with_copies", arguments={"recipe": "spec"}),
    "rewrite.orders:labelled": Now("rewrite.tasks:with_copy_ids", arguments={"recipe": "spec"}),
    "rewrite.orders:orders_of": Now("rewrite.tasks:tasks_of", arguments={"recipe": "spec"}),
    "rewrite.pruning:prune": Now(arguments={"shelf": "store"}),
    "rewrite.recipe": Now("rewrite.spec"),
    "rewrite.recipe:Recipe": Now("rewrite.spec:CopySpec", members=_CONFIGURATION),
    "rewrite.recipe:recipe_for": Now("rewrite.spec:copy_spec_for"),
    "rewrite.rewriter:Rewriter": Now(
        members={"shelf": "store", "shelf_name": "store_name", "shelf_names": "store_names"},
        arguments={"orders": "tasks"},
    ),
    "rewrite.shelf": Now("rewrite.store"),
    "rewrite.shelf:Shelf": Now("rewrite.store:CopyStore"),
    "storage.aws:AwsBucket": Now("storage.aws.bucket:AwsBucket", arguments={"lease": "vended"}),
    "storage.azure:AzureContainer": Now(
        "storage.azure.container:AzureContainer", arguments={"lease": "vended"}
    ),
    "storage.azure_identity": Now("storage.azure.identity"),
    "storage.azure_sas": Now("storage.azure.sas"),
    "storage.bucket:Lease": Now("storage.bucket:VendedCredentials"),
    "storage.gcs:GcsBucket": Now("storage.gcs.bucket:GcsBucket", arguments={"lease": "vended"}),
    "storage.gcs_signing": Now("storage.gcs.signing"),
    "storage.google_identity": Now("storage.gcs.identity"),
    "storage.stores:Stores": Now(arguments={"lease": "vended"}),
    "storage.sts": Now("storage.aws.sts"),
}
