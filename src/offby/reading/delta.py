"""The current version of a Delta table: its log, through `deltalake`, says which parquet files hold the rows."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from offby.errors import ConfigError, InputRefused
from offby.reading.values import to_text
from offby.storage import Location, is_url, read_failure

# Those that leave a file's rows and columns as they are, and two that are refused only where they are in use.
_READABLE_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType", "variantType-preview"),
    *("columnMapping", "deletionVectors"),
}
_AS_A_FRAME = "Or pass the table to offby.evaluate() as a frame."


@dataclass(frozen=True)
class DeltaFile:
    location: Location
    partitions: dict[str, str | None]
    constants: dict[str, pa.Scalar]  # the partition values in their types, and null for the table's other columns
    deleted_rows: int


@dataclass(frozen=True)
class Snapshot:
    table_id: str
    version: int
    partition_keys: list[str]
    files: list[DeltaFile]


def snapshot(root: Location, url: str) -> Snapshot:
    """`url` is the root as the user wrote it, with any options for its storage."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise ConfigError(
            f'{root} is a Delta table, which needs the delta extra: pip install ".[delta]" in offby\'s folder.'
        ) from None
    try:
        table = DeltaTable(str(root), storage_options=_storage_options(url) if root.scheme == "s3://" else None)
        _check_protocol(root, table)
        metadata, schema = table.metadata(), pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions(flatten=True))
    except (DeltaError, OSError) as error:
        raise read_failure(root, error, "Its Delta log is damaged, or needs a newer deltalake.") from None
    keys = sorted(metadata.partition_columns, key=_coarsest_first)
    return Snapshot(str(metadata.id), table.version(), keys, _files(root, actions, keys, schema))


def refuse_deletion_vectors(root: Location, files: list[DeltaFile]) -> None:
    if deleted := sum(file.deleted_rows for file in files):
        raise InputRefused(
            f"Refused {root}: deletion vectors mark {deleted:,} of its rows as deleted, and offby does not apply them. "
            f"Rewrite the files without these rows, with OPTIMIZE or REORG TABLE … APPLY (PURGE). {_AS_A_FRAME}"
        )


def _coarsest_first(key: str) -> int:
    """The order of a table's partition columns means nothing, but `last` counts through the keys before its own."""
    units = ("year", "quarter", "month", "week", "day", "date", "hour")
    return next((rank for rank, unit in enumerate(units) if key.lower().endswith(unit)), -1)


def _check_protocol(root: Location, table: Any) -> None:
    unread = sorted(set(table.protocol().reader_features or ()) - _READABLE_FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unread.insert(0, "column mapping")
    if unread:
        raise InputRefused(
            f"Refused {root}: this Delta table uses {unread[0]}, which offby does not read. "
            f"Export a snapshot as plain parquet. {_AS_A_FRAME}"
        )


def _files(root: Location, actions: pa.Table, keys: list[str], schema: pa.Schema) -> list[DeltaFile]:
    if not len(actions):
        return []
    values = {key: actions[f"partition.{key}"].combine_chunks() for key in keys}
    spelled = {key: to_text(spelled).to_pylist() for key, spelled in values.items()}
    added_later = dict.fromkeys(schema.names, pa.scalar(None))
    cardinality = "deletion_vector.cardinality"
    deleted = actions[cardinality].to_pylist() if cardinality in actions.column_names else [None] * len(actions)
    files = []
    for position, path in enumerate(actions["path"].to_pylist()):
        if is_url(path) or path.startswith(("/", "file:")):
            raise InputRefused(
                f"Refused {root}: its files lie outside its folder, as a shallow clone's do. "
                f"Name the table that it was cloned from. {_AS_A_FRAME}"
            )
        partitions = {key: spelled[key][position] for key in keys}
        constants = added_later | {key: values[key][position] for key in keys}
        files.append(DeltaFile(root / unquote(path), partitions, constants, deleted[position] or 0))
    return sorted(files, key=lambda file: file.location.path)


def _storage_options(url: str) -> dict[str, str]:
    """What pyarrow takes from an S3 URL, under deltalake's names."""
    parts = urlsplit(url)
    query, options = dict(parse_qsl(parts.query)), dict[str, str]()
    if parts.username and parts.password:
        options |= {"aws_access_key_id": unquote(parts.username), "aws_secret_access_key": unquote(parts.password)}
    if "region" in query:
        options["aws_region"] = query["region"]
    if endpoint := query.get("endpoint_override"):
        endpoint = endpoint if is_url(endpoint) else f"{query.get('scheme', 'https')}://{endpoint}"
        options |= {"aws_endpoint_url": endpoint, "allow_http": str(endpoint.startswith("http:")).lower()}
    return options
