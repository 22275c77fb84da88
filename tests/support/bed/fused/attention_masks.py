"""Which keys npu_fusion_attention hides from each query. A true entry of a mask hides."""

from dataclasses import dataclass
from functools import cache

import torch

from tests.support.bed import card

DEFAULT, WHOLE_MASK, CAUSAL_FROM_TOP_LEFT, CAUSAL_FROM_BOTTOM_RIGHT, WINDOW = range(5)
TRIANGLE = 2048


@dataclass
class Masking:
    mask: torch.Tensor | None
    mode: int
    before: int  # how many keys a query sees before its own
    after: int

    def hidden(self, queries, keys, packed):
        """For each sequence, a mask that broadcasts to (heads, queries, keys)."""
        sizes = [(q.shape[1], k.shape[1]) for q, k in zip(queries, keys, strict=True)]
        if self.mask is None:  # the card then ignores the mode and the window
            return [torch.zeros(size, dtype=torch.bool) for size in sizes]
        card.require(self.mask.dtype in (torch.bool, torch.uint8), "the mask is bool or uint8")
        if self.mode in (DEFAULT, WHOLE_MASK):
            return self._from_mask(sizes, len(queries[0]), packed)
        if self.mode > WINDOW:
            raise NotImplementedError(
                f"The test bed has no arithmetic for sparse_mode {self.mode}."
            )
        is_triangle = torch.equal(self.mask.bool(), _triangle())
        card.require(is_triangle, "this mode's mask is the upper triangle of 2048 x 2048")
        return [self._from_mode(*size) for size in sizes]

    def _from_mode(self, rows, columns):
        if self.mode == CAUSAL_FROM_TOP_LEFT:
            return _distances(rows, columns) > 0
        from_bottom_right = _distances(rows, columns) - (columns - rows)
        if self.mode == CAUSAL_FROM_BOTTOM_RIGHT:
            return from_bottom_right > 0
        return self._outside_window(from_bottom_right)

    def _from_mask(self, sizes, heads, packed):
        batch = len(sizes)
        longest = tuple(map(max, zip(*sizes, strict=True)))
        shapes = [longest]
        if not packed:
            shapes += [(1, 1, *longest), (batch, 1, *longest), (batch, heads, *longest)]
        card.require(self.mask.shape in shapes, f"the mask has one of the shapes {shapes}")

        masks = []
        whole = self.mask.bool().expand(batch, heads, *longest)
        for mask, (rows, columns) in zip(whole, sizes, strict=True):
            mask = mask[:, :rows, :columns]
            if self.mode == DEFAULT:
                # The card skips whole blocks outside the window, whatever the mask says of them.
                shown_outside = self._outside_window(_distances(rows, columns)) & ~mask
                card.require(not shown_outside.any(), "the mask hides what is outside the window")
            masks.append(mask)
        return masks

    def _outside_window(self, distances):
        card.require(self.before + self.after >= 0, "the window is not empty")
        return (distances < -self.before) | (distances > self.after)


def _distances(rows, columns):
    """How far each key lies after each query, when the first of both are at the same place."""
    return torch.arange(columns) - torch.arange(rows)[:, None]


@cache
def _triangle():
    return torch.ones(TRIANGLE, TRIANGLE, dtype=torch.bool).triu(1)
