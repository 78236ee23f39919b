"""A table that grows by Parquet parts."""

import io
import time
import uuid
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from subzarr.errors import DamagedError, TransientError
from subzarr.layout.records import revisions
from subzarr.layout.targets import Target, concurrently

_OPTIONAL_FIELDS = {"rule"}  # which the parts of the first release lack


class Log:
    """A table kept as Parquet parts in one folder."""

    def __init__(self, target: Target, folder: str, schema: pa.Schema) -> None:
        self._target, self._folder, self._schema = target, folder, schema

    def _load(self, name: str) -> pa.Table | None:
        key = f"{self._folder}/{name}"
        if (data := self._target.peek(key)) is None:
            return None
        try:
            part = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            if _inflated_size(part.metadata) > revisions.most_inflated(len(data)):
                raise pa.ArrowInvalid
            table = part.read(use_threads=False)
            for field in _OPTIONAL_FIELDS - set(table.column_names):
                table = table.append_column(field, pa.nulls(len(table)))
            return table.select(self._schema.names).cast(self._schema)
        except (OSError, KeyError, pa.ArrowException):
            raise DamagedError(
                f"{self._target.url}/{key} is damaged; delete it and build again"
            ) from None

    def read_parts(self, names: Sequence[str]) -> pa.Table | None:
        """None if one is not there, as when another run has just merged them."""
        parts = concurrently(self._load, names, self._target.threads)
        if any(part is None for part in parts):
            return None
        return pa.concat_tables([self._schema.empty_table(), *parts]).combine_chunks()

    def _read(self) -> tuple[list[str], pa.Table]:
        for _ in range(5):
            names = revisions.names_in(self._target, self._folder)
            if (table := self.read_parts(names)) is not None:
                return names, table
        raise TransientError(
            f"{self._target.url}/{self._folder} lacks a part, or keeps changing; try again"
        )

    def read(self) -> pa.Table:
        return self._read()[1]

    def append(self, table: pa.Table) -> None:
        sink = io.BytesIO()
        pq.write_table(
            table, sink, compression="zstd", write_page_checksum=True, store_schema=False
        )
        key = f"{self._folder}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        self._target.put(key, sink.getvalue())

    def merge(self, most: int, tidy: Callable[[pa.Table], pa.Table]) -> None:
        """Replace the parts by one, if there are more than `most`."""
        if len(revisions.names_in(self._target, self._folder)) > most:
            names, table = self._read()
            self.append(tidy(table))
            keys = [f"{self._folder}/{name}" for name in names]
            concurrently(self._target.delete, keys, self._target.threads)


def _inflated_size(metadata: pq.FileMetaData) -> int:
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    columns = [group.column(i) for group in groups for i in range(group.num_columns)]
    return sum(max(column.total_uncompressed_size, column.num_values) for column in columns)
