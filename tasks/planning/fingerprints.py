"""Hashes of the sources that each object is made from. If its own changes, an object is stale."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from subzarr.layout.grid.types import Integers
from subzarr.tasks.planning.plan import Plan
from subzarr.tasks.planning.recipe import Field

Hashes = NDArray[np.uint64]


class Fingerprints:
    """They are sums, so that all columns' are found at once. A slot with no source counts as 0."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._layout = plan, plan.recipe.layout
        self._stacks = plan.stack_numbers[plan.pairs]
        self._static: dict[Field, Hashes] = {}

    def of_segments(self, field: Field, segments: Integers) -> Hashes:
        """For planned ones."""
        at = self._plan.columns.searchsorted(self._layout.column_of(segments))
        if not len(segments):
            return np.empty(0, np.uint64)
        if not field.is_series:
            return self._without_time(field)[at]
        blocks, back = np.unique(self._layout.block_of(segments), return_inverse=True)
        own = self._by_block[:, blocks] * self._is_of(field)[:, None]
        return np.add.reduceat(own[self._stacks], self._plan.starts[:-1])[at, back]

    def of_steps(self, field: Field, segment: int) -> Hashes:
        """One for each slot of a segment."""
        if not field.is_series:
            return self.of_segments(field, np.array([segment]))
        pieces = self._plan.piece_numbers(self._layout.column_of(segment), field)
        stacks = self._plan.stack_numbers[pieces]
        return self._by_slot[stacks, self._layout.block_of(segment)].sum(axis=0, dtype=np.uint64)

    def of_blocks(self, rule: int) -> dict[int, str]:
        """A digest of all that each block of a series should hold."""
        plan, recipe = self._plan, self._plan.recipe
        if not recipe.time:
            return {}
        shared = xxh3_64_hexdigest(plan.columns.tobytes() + repr((recipe.outputs, rule)).encode())
        texts = [own[own > 0].tobytes() for own in np.sort(self._by_block.T)]
        for field in recipe.fields.values():
            if texts and not field.is_series:
                texts[0] += self._without_time(field).tobytes()
        return {n: xxh3_64_hexdigest(text + shared.encode()) for n, text in enumerate(texts)}

    def _is_of(self, field: Field) -> NDArray[np.bool_]:
        return np.array([stack.field is field for stack in self._plan.stacks])

    def _without_time(self, field: Field) -> Hashes:
        """By column, a hash of its files' contents and order. Released stores hold these."""
        if field not in self._static:
            starts, own = self._plan.starts, self._is_of(field)[self._stacks]
            hashes = np.array([stack.example.fingerprint for stack in self._plan.stacks], np.uint64)
            before = own.cumsum() - own
            places = before - np.repeat(before[starts[:-1]], np.diff(starts))
            weighted = hashes[self._stacks] * (own * (2 * places + 1)).astype(np.uint64)
            amendments = np.uint64(self._plan.recipe.amendments)
            self._static[field] = np.add.reduceat(weighted, starts[:-1]) + amendments
        return self._static[field]

    @cached_property
    def _by_slot(self) -> Hashes:
        """As (stacks, blocks, slots of a block)."""
        plan, recipe = self._plan, self._plan.recipe
        length = plan.block_count * recipe.block_length
        rows = [stack.hashes(plan.slot_of, length, recipe.amendments) for stack in plan.stacks]
        return np.array(rows, np.uint64).reshape(len(rows), plan.block_count, recipe.block_length)

    @cached_property
    def _by_block(self) -> Hashes:
        return joined(self._by_slot)


def joined(steps: Hashes) -> Hashes:
    """A segment's fingerprint, from its steps'."""
    return steps @ np.arange(1, 2 * steps.shape[-1], 2, dtype=np.uint64)


@lru_cache(4)
def fingerprints_of(plan: Plan) -> Fingerprints:
    """For a plan whose files have their versions."""
    return Fingerprints(plan)
