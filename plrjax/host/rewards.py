"""Combines what several reward functions gave an answer into one reward and one success."""

import dataclasses
from typing import Any

import numpy as np

_NUM_SPREADS = 256  # How many of the latest groups set a reward function's scale.


@dataclasses.dataclass
class _Record:
    """Statistics of one reward function's rewards so far.

    Attributes:
        origin: A typical low reward in the first batch that the function scored.
        varies: Whether the function has given any reward other than ``origin``.
        spreads: The highest reward less the lowest, in each recent group where they differed.
        has_company: Whether another function has scored an answer that this one scored.
    """

    origin: float | None = None
    varies: bool = False
    spreads: list[float] = dataclasses.field(default_factory=list)
    has_company: bool = False

    def add(self, rewards: np.ndarray) -> None:
        """Updates the statistics with the [prompts, answers] rewards of a batch."""
        rewards = rewards[~np.isnan(rewards).all(axis=1)]
        if not len(rewards):
            return
        low, high = np.nanmin(rewards, axis=1), np.nanmax(rewards, axis=1)
        if self.origin is None:
            self.origin = float(np.quantile(low, 0.5, method="lower"))
        self.varies |= bool(low.min() < self.origin or high.max() > self.origin)
        self.spreads = [*self.spreads, *(high - low)[high > low].tolist()][-_NUM_SPREADS:]

    def normalized(self, rewards: np.ndarray) -> np.ndarray:
        """Returns rewards that do not depend on the function's units or offset.

        TRL standardises each group, which leaves no trace of how well the group did. So here
        rewards are divided by the spread of a typical group. As in TRL, a missing reward counts as
        its group's mean, and a function that never tells answers apart adds nothing.
        """
        if self.origin is None or not self.spreads:
            return np.zeros_like(rewards)
        rewards = (rewards - self.origin) / np.median(self.spreads)
        is_missing = np.isnan(rewards)
        mean = np.nansum(rewards, axis=1) / (~is_missing).sum(axis=1).clip(1)
        return np.where(is_missing, mean[:, None], rewards)


class Rewards:
    """The reward functions of a GRPO run, with the statistics that are needed to combine them.

    Args:
        names: The name of each reward function.
        success_columns: The indices of the functions that say whether an answer is right.
        normalizes: Whether each function's rewards are brought to one scale before the sum.
        keeps_offset: Whether a total must be the plain sum, as a ``return_range`` needs. Otherwise
            a total of several functions starts from 0, so that a reward for the format does not
            look like a success.
    """

    def __init__(
        self,
        names: list[str],
        success_columns: list[int],
        normalizes: bool,
        keeps_offset: bool = True,
    ) -> None:
        self.names, self.success_columns, self.normalizes = names, success_columns, normalizes
        self._is_shifted = len(names) > 1 and not keeps_offset
        self._records = [_Record() for _ in names]

    def combine(
        self, rewards: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns each answer's total reward and success, with NaN where it has none.

        Args:
            rewards: [prompts, answers, functions] the rewards, with NaN where a function gave
                ``None``.
            weights: [functions] each function's weight in the total.
        """
        if np.isinf(rewards).any():
            name = self.names[np.isinf(rewards).nonzero()[2][0]]
            raise ValueError(f"the reward function {name} gave an infinite reward")
        is_scored = ~np.isnan(rewards)
        counts = is_scored & (weights != 0)
        is_shared = counts.sum(axis=2) > 1
        total = np.zeros(rewards.shape[:2])
        for i in np.flatnonzero(weights):
            record, own = self._records[i], rewards[..., i].astype(np.float64)
            record.add(own)
            record.has_company |= bool((is_shared & counts[..., i]).any())
            offset = (record.origin or 0.0) if self._is_shifted else 0.0
            own = record.normalized(own) if self.normalizes else np.nan_to_num(own) - offset
            total += weights[i] * own
        total = np.where(is_scored.any(axis=2), total, np.nan).astype(np.float32)
        return total, self._success(rewards) if self.success_columns else None

    def success_candidates(self) -> list[str]:
        """Returns the functions that could each mean success, or none if the total shows success.

        The total shows success if one function alone accounts for the differences between rewards.
        A function that pays every answer the same is no candidate, unless it pays nothing, since it
        may not yet have seen a right answer. Nor are functions that score different prompts.
        """
        candidates = [
            (name, record)
            for name, record in zip(self.names, self._records, strict=True)
            if record.origin is not None
            and (record.varies or record.origin <= 0)
            and (record.has_company or self.normalizes)
        ]
        is_unclear = len(candidates) > 1 and any(record.varies for _, record in candidates)
        return [name for name, _ in candidates] if is_unclear else []

    def state_dict(self) -> dict[str, Any]:
        """Returns the statistics as plain values, for JSON."""
        return {"names": self.names, "records": list(map(dataclasses.asdict, self._records))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores the statistics, or starts them anew if the reward functions have changed."""
        records = saved["records"] if saved.get("names") == self.names else [{}] * len(self.names)
        self._records = [_Record(**fields) for fields in records]

    def _success(self, rewards: np.ndarray) -> np.ndarray:
        for i in self.success_columns:
            paid = np.unique(rewards[..., i][rewards[..., i] > 0])
            if len(paid) > 1 and paid[-1] > 1:
                raise ValueError(
                    f"the success_reward {self.names[i]} gave both {paid[0]:g} and {paid[-1]:g}, "
                    "so it does not say which answers are right. Name a function that gives from 0 "
                    "to 1; its weight in reward_weights may be 0"
                )
        return np.fmin.reduce(rewards[..., self.success_columns], axis=2).clip(0, 1)
