"""DQN and SAC with priorities and importance weights.

SB3's own ``train`` does the work. A hook on the predicted values reads each row's error from its
gradient, and multiplies that gradient by the row's weight, which is what a weighted loss would do.
"""

from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from plrjax.host.sb3.buffers import PrioritizedBuffer


class _Prioritized(OffPolicyAlgorithm):
    _network: str  # The attribute whose first call after each draw gives the values to be trained.

    def _setup_model(self) -> None:
        if self.n_steps > 1:
            raise ValueError(f"{type(self).__name__} does not support n_steps above 1")
        self.replay_buffer_class: Any = self.replay_buffer_class or PrioritizedBuffer
        super()._setup_model()
        self._prioritized()

    def train(self, *given: Any, **named: Any) -> None:
        """Runs SB3's ``train`` with importance weights, and sets the priorities of its batches.

        Beta rises from the buffer's ``beta`` to 1 at the end of ``learn``.

        Args:
            *given: The arguments of SB3's ``train``: ``gradient_steps`` and ``batch_size``.
            **named: The same arguments, by name.
        """
        buffer, watched = self._prioritized(), None
        buffer._progress = min(max(1 - self._current_progress_remaining, 0), 1)

        def watch(module: torch.nn.Module, inputs: Any, values: Any) -> None:
            nonlocal watched
            if watched is not buffer._drawn:
                watched = buffer._drawn
                _weigh(values if isinstance(values, tuple) else (values,), buffer)

        with getattr(self, self._network).register_forward_hook(watch):
            super().train(*given, **named)

    def _prioritized(self) -> PrioritizedBuffer:
        if not isinstance(self.replay_buffer, PrioritizedBuffer):
            found = type(self.replay_buffer).__name__
            raise TypeError(
                f"{type(self).__name__} needs a PrioritizedBuffer, got a {found}; pass "
                "replay_buffer_class=PrioritizedBuffer, to load too"
            )
        return self.replay_buffer


class PrioritizedDQN(_Prioritized, stable_baselines3.DQN):
    """SB3's ``DQN``, with its arguments, on a ``PrioritizedBuffer``.

    A priority is the absolute TD error, clipped to 1, where the Huber loss's gradient stops
    growing. Give the buffer's options as ``replay_buffer_kwargs``. The logged loss is not weighted.

    References:
        Schaul et al. 2016, Prioritized Experience Replay, arXiv 1511.05952.
    """

    _network = "q_net"


class PrioritizedSAC(_Prioritized, stable_baselines3.SAC):
    """SB3's ``SAC``, with its arguments, on a ``PrioritizedBuffer``.

    A priority is the mean of the critics' absolute TD errors. Only the critics' loss is weighted.
    """

    _network = "critic"


def _weigh(heads: tuple[torch.Tensor, ...], buffer: PrioritizedBuffer) -> None:
    """Hooks the predicted values, so that their gradients set priorities and are weighted."""
    weights, slopes = buffer.weights, []

    def weighted(gradient: torch.Tensor) -> torch.Tensor:
        slopes.append(abs(gradient.float().cpu().numpy()).sum(axis=1))
        if len(slopes) == len(heads):  # The loss is a mean over the rows.
            buffer._score(np.sum(slopes, axis=0) * (len(gradient) / len(heads)))
        return gradient * weights

    for values in heads:
        values.register_hook(weighted)
