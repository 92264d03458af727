"""Estimates how far other machines' clocks are from this machine's, from the times of their commits."""

from collections.abc import Mapping, Sequence

from coffer.sync.sync_repository import CommitInfo
from coffer.timestamps import CLOCK_TOLERANCE_SECONDS

type OffsetBounds = tuple[float, float]
"""The least and the greatest number of seconds by which a machine's clock can be ahead of this machine's."""


def update_offset_bounds(
    bounds: Mapping[str, OffsetBounds], commits: Sequence[CommitInfo], synced_at: float | None, now: float
) -> dict[str, OffsetBounds]:
    """Return `bounds`, narrowed by `commits` (newest first), which were pushed between `synced_at` and `now`.

    Only machines whose clocks provably differ from this one are in the result.
    """
    updated = dict(bounds)
    if synced_at is None or synced_at > now:
        return updated
    for commit in reversed(commits):
        # Git truncates a commit's time to whole seconds.
        low = commit.timestamp - now
        high = commit.timestamp + 1 - synced_at
        previous_low, previous_high = updated.pop(commit.machine, (low, high))
        if low > CLOCK_TOLERANCE_SECONDS or high < -CLOCK_TOLERANCE_SECONDS:
            narrowed = max(low, previous_low), min(high, previous_high)
            updated[commit.machine] = narrowed if narrowed[0] <= narrowed[1] else (low, high)
    return updated


def estimate_offset(bounds: OffsetBounds | None) -> float:
    """Return the bound that is furthest from 0, so that the clock which is ahead gains nothing from the error."""
    return max(bounds, key=abs) if bounds else 0
