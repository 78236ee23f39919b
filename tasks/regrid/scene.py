"""A subtree and the rasters under it: feeding each raster's weights to the reducers, in turn."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from subzarr.layout.grid.cover import subtree_bounds
from subzarr.layout.grid.types import Floats
from subzarr.methods import reducers
from subzarr.methods.matrices import PLANES, Matrix
from subzarr.methods.overlaps import Overlaps, Pixels, mark_reached, pairs
from subzarr.methods.reducers import Reducer
from subzarr.tasks.regrid import blends, remainders
from subzarr.tasks.regrid.frames import Frame, frame_of, plane_bounds
from subzarr.tasks.regrid.geometry import Areas, Centres
from subzarr.tasks.regrid.mosaic import Claims, Raster, Sheet, occluders, repeats, visible_pixels
from subzarr.tasks.regrid.remainders import Occluder, Placed
from subzarr.tasks.regrid.reuse import Weights, kept, kept_matrix
from subzarr.tasks.regrid.subtree import Subtree


class Scene:
    """Its rasters are latest first, each in every repeat that the subtree may touch.

    To `reuse` weights, it keeps them for later scenes with the same geometry.
    """

    def __init__(
        self, span: Subtree, rasters: Sequence[Raster], bands: int, note_reach: bool, reuse: bool
    ) -> None:
        self._reuse = reuse
        self._span, self._count, self._bands = span, len(span.ranks), bands
        self.reached = np.zeros(self._count * note_reach, bool)  # by any pixel, valid or not
        by_raster = [list(place(span, [raster]))[::-1] for raster in rasters[::-1]]
        self._placed = [repeat for found in by_raster for repeat in found]
        self._origins = [number for number, found in enumerate(by_raster) for _ in found]
        self._boxes, numbers = defaultdict(list), dict[Sheet, int]()
        for frame, raster in self._placed:
            self._boxes[frame, raster.sheet].append(raster.box)
        self._sheets = np.array(
            [numbers.setdefault(r.sheet, len(numbers) + 1) for _, r in self._placed], int
        )
        self._bounds = np.array([plane_bounds(r.transform, r.shape) for _, r in self._placed])
        self._mixed = len(numbers) > 1
        found = occluders([r for _, r in self._placed]) if self._mixed else []
        self._occluders = [
            [k for k in above if self._origins[k] != self._origins[i]]
            for i, above in enumerate(found)
        ]
        self._centres = cache(partial(Centres, span))

    def by_area(self, reduced: Sequence[Reducer], per_area: bool = False) -> None:
        """Give each band's reducer the pixels that overlap each cell."""
        claims, traced = self._claims(), [np.empty(0, np.int64)]
        # A contested cell may lie in any repeat, so a raster's repeats share one turn.
        for origin, turn in groupby(
            enumerate(self._areas(per_area, self._reuse)), lambda p: self._origins[p[0]]
        ):
            own = [(i, areas, cache(partial(self._visible, i, per_area))) for i, areas in turn]
            for taken in claims:
                taken.begin(
                    origin, {self._origins[k] for i, _, _ in own for k in self._occluders[i]}
                )
            for i, areas, pixels in own:
                raster = self._placed[i].raster
                traced.append(areas.traced)
                for overlaps in areas.batches:
                    self._note_reach(overlaps, raster)
                    for band, reducer in enumerate(reduced):
                        reducer.add(self._left(claims, band, i, overlaps, pixels()), pixels()[band])
            for band, taken in enumerate(claims):
                cells = taken.contested()
                for i, areas, pixels in own if len(cells) else ():
                    above = self._above(i, band, taken, cells)
                    for left in remainders.weigh(
                        self._span, cells, self._placed[i], above, areas.sizes
                    ):
                        taken.take(left, pixels()[band])
                        reduced[band].add(left, pixels()[band])
        for reducer, taken in zip(reduced, claims, strict=False):
            reducer.complete(np.intersect1d(taken.nearly_full(), np.concatenate(traced)))

    @property
    def suits_a_matrix(self) -> bool:
        """Whether every plane has the same weights, and those will be used again."""
        return self._reuse and not self._mixed and self._bands <= PLANES

    def means(self, least: float, with_coverage: bool) -> tuple[NDArray[np.float32], Floats]:
        """What `by_area` gives through `Mean`, as (bands, cells); and the coverage, if wanted."""
        rasters = [raster for _, raster in self._placed]

        def make() -> Matrix:
            batches = (weights.batches for weights in self._areas(False, reuse=False))
            return Matrix.of(zip(batches, (raster.shape for raster in rasters), strict=True))

        matrix = kept_matrix((self._span, *map(_geometry, rasters)), make)
        self.reached[matrix.cells[: len(self.reached)]] = True
        shape = self._bands, self._count
        means = np.empty(shape, np.float32)
        if len(matrix.cells) < self._count:
            means[:] = np.nan
        coverage = np.zeros((self._bands * with_coverage, self._count))
        pixels = [self._visible(i, False) if len(u) else None for i, u in enumerate(matrix.used)]
        matrix.means(pixels, least, means, coverage)
        return means, coverage

    def at_centres(self, reduced: Sequence[Reducer]) -> NDArray[np.int32]:
        """Give each band's reducer the pixel under each cell's centre.

        If sheets overlap, gives the raster that holds each centre in each band.
        """
        claims, overlapping = self._claims(), any(self._occluders)
        holders = np.full((self._bands, self._count * overlapping), -1, np.int32)
        for i, overlaps, pixels in self._centre_weights(blend=False):
            for band, reducer in enumerate(reduced):
                reducer.add(left := self._left(claims, band, i, overlaps, pixels), pixels[band])
                if overlapping:
                    holders[band, pairs(left, pixels[band])[0]] = i
        return holders

    def blended(self, reduced: Sequence[Reducer]) -> None:
        """Give each band's reducer the blend around each cell's centre, unless that is on a gap."""
        holders = self.at_centres(nearest := [reducers.Max(self._count) for _ in reduced])
        claims = self._claims()
        for i, overlaps, pixels in self._centre_weights(blend=True):
            above = self._occluders[i] if self._mixed else []
            rivals = above + [k for k, found in enumerate(self._occluders) if i in found]
            for band, reducer in enumerate(reduced):
                visible = overlaps
                if rivals:
                    holder = holders[band, overlaps.cells]
                    visible = blends.visible_weights(
                        overlaps,
                        self._placed[i].raster,
                        [self._placed[k].raster for k in above],
                        band,
                        foreign=np.isin(holder, rivals),
                        own=holder == i,
                    )
                reducer.add(self._left(claims, band, i, visible, pixels), pixels[band])
        for blend, at_centre in zip(reduced, nearest, strict=True):
            blend.coverage[at_centre.coverage == 0] = 0

    def _claims(self) -> list[Claims]:
        return [Claims(self._count) for _ in range(self._bands) if self._mixed]

    def _left(
        self, claims: list[Claims], band: int, i: int, overlaps: Overlaps, pixels: Pixels
    ) -> Overlaps:
        if not claims:
            return overlaps
        return claims[band].uncontested(overlaps, pixels[band], int(self._sheets[i]))

    def _areas(self, conserve: bool, reuse: bool) -> Iterator[Weights]:
        """Each raster's. The cells in the plane of one sheet are made once, and soon let go."""
        made: dict[tuple[Frame, Sheet], Areas] = {}
        uses = {key: len(boxes) for key, boxes in self._boxes.items()}

        def weigh(frame: Frame, raster: Raster) -> Weights:
            if (key := (frame, raster.sheet)) not in made:
                boxes = np.array(self._boxes[key])
                made[key] = Areas(self._span, frame, raster.sheet, boxes, conserve)
            return Weights(made[key].overlaps(raster), made[key].traced, made[key].sizes)

        for frame, raster in self._placed:
            kind = "totals" if conserve else "areas"
            weights = self._weights(weigh, frame, raster, kind) if reuse else weigh(frame, raster)
            uses[key := (frame, raster.sheet)] -= 1
            if not uses[key]:
                made.pop(key, None)
            yield weights

    def _weights(
        self, weigh: Callable[[Frame, Raster], Weights], frame: Frame, raster: Raster, kind: str
    ) -> Weights:
        if not self._reuse:
            return weigh(frame, raster)
        return kept((self._span, kind, _geometry(raster)), partial(weigh, frame, raster))

    def _centre_weights(self, blend: bool) -> Iterator[tuple[int, Overlaps, Pixels]]:
        def weigh(frame: Frame, raster: Raster) -> Weights:
            return Weights(self._centres(frame).overlaps(raster, blend))

        for i, (frame, raster) in enumerate(self._placed):
            pixels = cache(partial(self._visible, i, False))
            weights = self._weights(weigh, frame, raster, "blends" if blend else "centres")
            for overlaps in weights.batches:
                self._note_reach(overlaps, raster)
                yield i, overlaps, pixels()

    def _note_reach(self, overlaps: Overlaps, raster: Raster) -> None:
        if len(self.reached):
            mark_reached(overlaps, raster.shape, self.reached)

    def _above(self, i: int, band: int, claims: Claims, cells: NDArray[np.int32]) -> list[Occluder]:
        """A raster's occluders that have valid pixels in some of its contested cells."""
        return [
            Occluder(self._placed[k], self._placed[k].raster.read()[band], touched)
            for k in self._occluders[i]
            if (touched := claims.touched(self._origins[k], cells)).any()
        ]

    def _visible(self, i: int, per_area: bool) -> Pixels:
        """Called only once a cell touches the raster, so that no other is ever read."""
        (frame, raster), bounds = self._placed[i], self._bounds
        meets = (bounds[:i, :2] < bounds[i, 2:]) & (bounds[:i, 2:] > bounds[i, :2])
        later = np.flatnonzero(meets.all(axis=1) & (self._sheets[:i] == self._sheets[i]))
        pixels = visible_pixels(raster, [self._placed[k][1] for k in later])
        if not per_area:
            return pixels
        with np.errstate(all="ignore"):  # a row beyond a pole has no area
            return pixels / raster.pixel_areas(frame)


def _geometry(raster: Raster) -> Hashable:
    beyond = np.concatenate(raster.middles).tobytes() if raster.middles else None
    return raster.sheet, raster.transform, raster.shape, beyond


def place(span: Subtree, rasters: Sequence[Raster]) -> Iterator[Placed]:
    west, east = _longitudes(span)
    for raster in rasters:
        frame = frame_of(span.grid.placement, raster.crs, raster.transform)
        # Rings are unwrapped from their first vertex, so they can reach a turn past either end.
        near_seam = west < -179 or east > 179 or raster.crs != "EPSG:4326"
        reach = (-1.5 * frame.period, 1.5 * frame.period) if near_seam else (west, east)
        yield from (Placed(frame, repeat) for repeat in repeats(raster, frame, *reach))


@lru_cache(4096)
def _longitudes(span: Subtree) -> Floats:
    return subtree_bounds(span.grid, np.array([span.root]), span.root_level)[0, ::2]
