"""Made-up terrain in the form of the Copernicus bucket, for demos, tests and benchmarks."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from subzarr.layout.targets import concurrently
from subzarr.tasks.sources.copernicus import TILE_LIST, tile_header, tile_name

Field = Callable[[NDArray, NDArray], NDArray]  # of a row of longitudes and a column of latitudes

NOTICE = "SYNTHETIC.txt"
LABEL = "Synthetic terrain made by subzarr; these are not real heights."


def terrain(lon: NDArray, lat: NDArray) -> NDArray:
    """Ridged hills at many scales, continuous across tiles, that compress like real ones."""
    heights = np.zeros((lat.size, lon.size), np.float32)
    for octave in range(9):
        scale = 2.0**octave * 2.3
        noise = _noise(
            lon.ravel() * scale * 0.7 + 17.3 * octave, lat.ravel() * scale + 5.1 * octave
        )
        heights += (0.45 - np.abs(noise) if octave > 1 else noise) * np.float32(1100 * 0.52**octave)
    return heights + 1500


def _noise(x: NDArray, y: NDArray) -> NDArray:
    """Random values at whole coordinates, blended smoothly."""
    (ix, fx), (iy, fy) = np.divmod(x, 1), np.divmod(y, 1)
    nodes = np.add.outer(
        np.arange(iy.min(), iy.max() + 2) * 78.233, np.arange(ix.min(), ix.max() + 2) * 12.9898
    )
    values = (np.sin(nodes) * 43758.5453 % 1 * 2 - 1).astype(np.float32)
    for axis, whole, part in ((1, ix, fx), (0, iy, fy)):
        at, blend = (
            (whole - whole.min()).astype(int),
            np.expand_dims(part**2 * (3 - 2 * part), 1 - axis).astype(np.float32),
        )
        values = values.take(at, axis) * (1 - blend) + values.take(at + 1, axis) * blend
    return values


def write_tiles(
    folder: Path, corners: Iterable[tuple[int, int]], rows: int = 1200, field: Field = terrain
) -> list[Path]:
    """A tile for each (south, west), and their list. 1200 rows are GLO-90, and 3600 GLO-30."""
    block = {1200: 2048, 3600: 1024}.get(rows, 128)

    def write(corner: tuple[int, int]) -> Path:
        name, header = (
            tile_name(10 if rows == 3600 else 30, *corner),
            tile_header(rows, block, *corner),
        )
        (height, width), (dx, _, left, _, dy, top) = header.shape, header.transform
        lon, lat = left + dx * (np.arange(width) + 0.5), top + dy * (np.arange(height) + 0.5)
        path = folder / name / f"{name}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        with rasterio.open(
            path,
            "w",
            "GTiff",
            width,
            height,
            1,
            header.crs,
            rasterio.Affine(*header.transform),
            "float32",
            tiled=True,
            blockxsize=block,
            blockysize=block,
            compress="deflate",
            predictor=3,
        ) as tile:
            tile.update_tags(TIFFTAG_IMAGEDESCRIPTION=LABEL)
            tile.write(field(lon[None, :], lat[:, None]).astype(np.float32), 1)
        return path

    paths = concurrently(write, corners, threads=2)
    names = sorted(path.parent.name for path in folder.glob("*/*_DEM.tif"))
    (folder / TILE_LIST).write_bytes("".join(f"{name}\r\n" for name in names).encode())
    (folder / NOTICE).write_text(f"{LABEL}\n")
    return paths
