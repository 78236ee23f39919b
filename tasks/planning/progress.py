"""What a run has left of a series: the steps that readers may see, and the blocks that are done."""

from typing import NamedTuple

from subzarr.layout.amending import extend_series
from subzarr.layout.format import dates
from subzarr.layout.format.dimensions import Dimension
from subzarr.layout.grid.types import Integers
from subzarr.layout.store import ColumnStore
from subzarr.tasks.planning.fingerprints import fingerprints_of
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.rules import RULE


class Progress(NamedTuple):
    plan: Plan
    wanting: Integers  # the segments that are not known to be right, in the blocks looked at
    has_seen_all: bool = True  # false if other blocks may be wanting too

    def finished(self, store: ColumnStore) -> dict[int, str | None]:
        """A digest for each block that was looked at, or None where one is not done."""
        digests, bad = fingerprints_of(self.plan).of_blocks(RULE), self._bad_blocks
        blocks = digests if store.blocks is None else store.blocks
        return {block: None if block in bad else digests.get(block) for block in blocks}

    @property
    def _bad_blocks(self) -> set[int]:
        return set(self.plan.recipe.layout.block_of(self.wanting).tolist())

    def show_steps(self, store: ColumnStore) -> list[str]:
        """Extend the axis up to the first block that is not done. Gives a note on it, if any."""
        recipe, steps = self.plan.recipe, self.plan.steps
        if not recipe.time:
            return []
        lengths = [array.shape[0] for array in store.arrays.values() if array.is_series]
        shown, bad = max(lengths), self._bad_blocks
        block = shown // recipe.block_length
        while block < self.plan.block_count and block not in bad:
            if not (self.has_seen_all or block in (store.blocks or ())):
                break
            block += 1
        length = min(max(block * recipe.block_length, shown), len(steps))
        if length > min(lengths):
            extend_series(store, Dimension.of_time(recipe.time, steps[:length], recipe.calendar))
        held = f"{len(steps) - length:,} more will show once their columns are written"
        if not length:
            return [f"{recipe.dataset} has no step yet; {held}."]
        ends = " to ".join(
            dict.fromkeys(dates.as_text([steps[0], steps[length - 1]], recipe.calendar))
        )
        count = f"{length:,} step{'s' * (length > 1)}, {ends}"
        new = f", {length - shown:,} of them new" * (length > shown > 0)
        return [f"{recipe.dataset} has {count}{new}{f'; {held}' * (length < len(steps))}."]
