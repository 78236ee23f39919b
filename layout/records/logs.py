"""A table that grows by Parquet parts."""

import io
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from subzarr.errors import DamagedError, TransientError
from subzarr.layout.records import revisions
from subzarr.layout.targets import Target, concurrently

_OPTIONAL_FIELDS = {"rule", "block", "steps", "area"}  # which the first release's parts lack
_PAGES_AT_ONCE = 4


class Log:
    """A table kept as Parquet parts in one folder.

    A part may be of a numbered page, and the log may keep to some `pages`.
    """

    def __init__(
        self, target: Target, folder: str, schema: pa.Schema, pages: Collection[int] | None = None
    ) -> None:
        self._target, self._folder, self._schema, self._pages = target, folder, schema, pages

    def _names(self) -> list[str]:
        names = revisions.names_in(self._target, self._folder)
        return names if self._pages is None else [n for n in names if _page(n) in self._pages]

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

    def read(self) -> pa.Table:
        for _ in range(5):
            if (table := self.read_parts(self._names())) is not None:
                return table
        raise TransientError(
            f"{self._target.url}/{self._folder} lacks a part, or keeps changing; try again"
        )

    def append(self, table: pa.Table, page: int = 0) -> None:
        sink = io.BytesIO()
        pq.write_table(
            table, sink, compression="zstd", write_page_checksum=True, store_schema=False
        )
        name = f"{page}_" * bool(page) + f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        self._target.put(f"{self._folder}/{name}.parquet", sink.getvalue())

    def merge(self, most: int, tidy: Callable[[pa.Table], pa.Table]) -> None:
        """Replace each page's parts by one, if it has more than `most`."""
        pages = defaultdict(list)
        for name in self._names():
            pages[_page(name)].append(name)

        def merge_page(page: int) -> None:
            if (table := self.read_parts(pages[page])) is None:  # another run was quicker
                table = Log(self._target, self._folder, self._schema, [page]).read()
            self.append(tidy(table), page)
            keys = [f"{self._folder}/{name}" for name in pages[page]]
            concurrently(self._target.delete, keys, self._target.threads)

        crowded = [page for page, names in pages.items() if len(names) > most]
        concurrently(merge_page, crowded, min(self._target.threads, _PAGES_AT_ONCE))


def _page(name: str) -> int:
    page, underscore, _ = name.partition("_")
    return int(page) if underscore and page.isdecimal() else 0


def _inflated_size(metadata: pq.FileMetaData) -> int:
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    columns = [group.column(i) for group in groups for i in range(group.num_columns)]
    return sum(max(column.total_uncompressed_size, column.num_values) for column in columns)
