"""A column to the bytes of its Zarr chunk or shard, and back.

zarr-python writes the metadata, but columns do not go through it: it takes three times as long
over a shard, drops all-fill ones, and reads a lost bucket as fill.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import google_crc32c
import numcodecs
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subzarr.errors import DamagedError, FormatError
from subzarr.layout.format.layers import is_fill

# Blosc's own threads finish blocks in any order, which would change the bytes from run to run.
numcodecs.blosc.use_threads = False

ABSENT = 2**64 - 1  # a shard index's mark for an inner chunk that is all fill
Shuffle = Literal["noshuffle", "shuffle", "bitshuffle"]
SHUFFLES = get_args(Shuffle)  # in the order of Blosc's codes
_INDEX_CODECS = ["bytes", "crc32c"]


@dataclass(frozen=True)
class ColumnCodec:
    dtype: np.dtype  # with the byte order of the stored values
    fill: Any
    capacity: int
    chunk_length: int
    sharded: bool
    compressor: numcodecs.abc.Codec | None
    checksum: bool
    leading: tuple[int, ...] = ()  # the shape before the cells, of an object and of each chunk

    @classmethod
    def from_metadata(
        cls, name: str, array: Mapping[str, Any], fill: Any, leading: tuple[int, ...]
    ) -> "ColumnCodec":
        if array["zarr_format"] == 2:
            if array.get("filters"):
                raise FormatError(f"{name} filters", array["filters"], "no support for filters")
            capacity = array["chunks"][-1]
            compressor = array["compressor"] and numcodecs.get_codec(array["compressor"])
            return cls(np.dtype(array["dtype"]), fill, capacity, capacity, False, compressor, False)
        *before, capacity = array["chunk_grid"]["configuration"]["chunk_shape"]
        chunk_length = capacity
        steps = {codec["name"]: codec.get("configuration", {}) for codec in array["codecs"]}
        if shard := steps.pop("sharding_indexed", None):
            index = [codec["name"] for codec in shard["index_codecs"]]
            if steps or index != _INDEX_CODECS or shard.get("index_location", "end") != "end":
                raise FormatError(f"{name} shard index", shard, "support for crc32c, at the end")
            *outer, chunk_length = inner = shard["chunk_shape"]
            if capacity % chunk_length or outer != before:
                raise FormatError(f"{name} inner chunks", inner, f"columns of {capacity}")
            steps = {codec["name"]: codec.get("configuration", {}) for codec in shard["codecs"]}
        order = ">" if steps.pop("bytes").get("endian") == "big" else "<"
        checksum = steps.pop("crc32c", None) is not None
        if len(steps) > 1 or steps.keys() - {"blosc", "zstd", "gzip"}:
            raise FormatError(f"{name} codecs", list(steps), "support for blosc, zstd or gzip")
        compressor = _compressor(*steps.popitem()) if steps else None
        dtype = np.dtype(array["data_type"]).newbyteorder(order)
        return cls(dtype, fill, capacity, chunk_length, bool(shard), compressor, checksum, leading)

    def __str__(self) -> str:
        config = self.compressor.get_config() if self.compressor else {"id": "uncompressed"}
        words = [str(config[key]) for key in ("id", "cname", "clevel", "level") if key in config]
        shuffle = [name for code, name in enumerate(SHUFFLES) if 0 < code == config.get("shuffle")]
        return ", ".join([" ".join(words), *shuffle, *["crc32c"] * self.checksum])

    @property
    def chunk_count(self) -> int:
        return self.capacity // self.chunk_length

    @property
    def planes(self) -> int:
        """The values that an object has for each cell."""
        return math.prod(self.leading)

    @property
    def index_size(self) -> int:
        return 16 * self.chunk_count + 4

    def encode(self, stored: NDArray) -> bytes:
        """The object of values (*leading, cells). A short column is padded with fill."""
        stored = np.asarray(stored, self.dtype).reshape(self.planes, -1)
        chunks = np.empty((self.chunk_count, self.planes, self.chunk_length), self.dtype)
        whole, rest = divmod(stored.shape[1], self.chunk_length)
        split = whole * self.chunk_length
        chunks[:whole] = (
            stored[:, :split].reshape(self.planes, whole, self.chunk_length).swapaxes(0, 1)
        )
        chunks[whole:] = self.fill
        chunks[whole : whole + 1, :, :rest] = stored[:, split:]
        chunks = chunks.reshape(self.chunk_count, -1)
        if not self.sharded:
            return b"".join(self._encode_chunk(chunks[0]))
        index, offset = np.full((self.chunk_count, 2), ABSENT, "<u8"), 0
        parts: list[bytes] = []
        for number, may_be_absent in enumerate(is_fill(chunks[:, 0], self.fill).tolist()):
            if may_be_absent and is_fill(chunks[number], self.fill).all():
                continue
            encoded = self._encode_chunk(chunks[number])
            size = sum(map(len, encoded))
            index[number] = offset, size
            offset += size
            parts += encoded
        return b"".join([*parts, index.tobytes(), _crc(index.tobytes())])

    def _encode_chunk(self, chunk: NDArray) -> list[bytes]:
        data = bytes(self.compressor.encode(chunk)) if self.compressor else chunk.tobytes()
        return [data, _crc(data)] if self.checksum else [data]

    def decode(self, data: bytes) -> NDArray:
        """Values (*leading, cells), with the column's padding."""
        chunks = np.empty((self.chunk_count, self.planes * self.chunk_length), self.dtype)
        self.decode_chunks(self.index(data), [(0, data)], dict(enumerate(chunks)))
        column = chunks.reshape(self.chunk_count, self.planes, -1).swapaxes(0, 1)
        return column.reshape(*self.leading, -1).astype(self.dtype.newbyteorder("="), copy=False)

    def decode_chunks(
        self,
        index: NDArray[np.uint64],
        parts: Sequence[tuple[int, bytes]],
        into: Mapping[int, NDArray],
    ) -> None:
        """Decode inner chunks, by number, from `parts` of an object, with ascending offsets."""
        for number, chunk in into.items():
            offset, size = index[number].tolist()
            if offset == ABSENT:
                chunk[:] = self.fill
            else:
                start, data = next(part for part in reversed(parts) if part[0] <= offset)
                self._decode_chunk(data[offset - start : offset - start + size], chunk)

    def index(self, tail: bytes) -> NDArray[np.uint64]:
        """Each inner chunk's offset and size, from an object or (if sharded) its last bytes."""
        if not self.sharded:
            return np.array([[0, len(tail)]], np.uint64)
        if len(tail) < self.index_size:
            raise DamagedError(f"its {len(tail)} bytes are too few for a shard")
        return np.frombuffer(_checked(tail[-self.index_size :], "index"), "<u8").reshape(-1, 2)

    def _decode_chunk(self, data: bytes, out: NDArray) -> None:
        data = _checked(data, "chunk") if self.checksum else data
        if isinstance(self.compressor, numcodecs.Blosc):
            # Blosc trusts its header, and would read past the end of a cut object.
            sizes = [int.from_bytes(data[at : at + 4], "little") for at in (4, 12)]
            if sizes != [out.nbytes, len(data)]:
                raise DamagedError("a chunk's length is not what its header says")
        try:
            if isinstance(self.compressor, numcodecs.Blosc):
                self.compressor.decode(data, out=out)
            else:
                plain = _inflate(self.compressor, data, out.nbytes) if self.compressor else data
                out[:] = np.frombuffer(plain, self.dtype).reshape(out.shape)
        except Exception as error:  # each compressor has errors of its own
            raise DamagedError(f"a chunk does not decode: {error}") from None


def _compressor(name: str, config: Mapping[str, Any]) -> numcodecs.abc.Codec:
    if name == "blosc":
        shuffle, blocksize = SHUFFLES.index(config["shuffle"]), config.get("blocksize", 0)
        return numcodecs.Blosc(config["cname"], config["clevel"], shuffle, blocksize)
    return numcodecs.get_codec({"id": name, **config})


def _inflate(compressor: numcodecs.abc.Codec, data: bytes, size: int) -> bytes:
    """At most a byte past `size`, so that a damaged chunk cannot fill the memory."""
    if compressor.codec_id not in ("gzip", "zstd"):
        return compressor.decode(data)
    # Arrow can stop part of the way, as numcodecs cannot.
    return pa.CompressedInputStream(pa.BufferReader(data), compressor.codec_id).read(size + 1)


def _crc(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _checked(data: bytes, what: str) -> bytes:
    body = data[:-4]
    if _crc(body) != data[-4:]:
        raise DamagedError(f"the checksum of its {what} fails")
    return body
