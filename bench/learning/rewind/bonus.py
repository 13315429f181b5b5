"""The baseline: PPO, paid an exploration bonus of the same rarity that Rewind counts."""

import dataclasses

import jax

from plrjax._core.config import part
from plrjax.agents import PPO
from plrjax.agents.ppo import PPOState
from plrjax.rewind.cells import Cells
from plrjax.runs import Method


class BonusState(PPOState):
    cells: Cells


class BonusPPO(PPO):
    size: float = 0.1

    def init(self, key, observation):
        return BonusState(**vars(super().init(key, observation)), cells=Cells.empty(observation))

    def update(self, key, state, trajectory, steps, progress=0.0):
        seen = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), steps.observation)
        table, cells = state.cells.aged().add(seen, jax.numpy.ones(trajectory.reward.size, bool))
        bonus = self.size * table.rarity(cells).reshape(trajectory.reward.shape)
        paid = trajectory.replace(reward=trajectory.reward + bonus, advantage=None)
        return super().update(key, state.replace(cells=table), paid, steps, progress)


@dataclasses.dataclass(frozen=True)
class BonusOptions:
    size: float = 0.1


def _build(setup, options):
    return part(setup.make("agent", "ppo"), BonusPPO, size=options.size)


BONUS = Method(_build, {"bonus": BonusOptions})
