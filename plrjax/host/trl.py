"""TRL's ``GRPOTrainer``, with a curriculum that chooses its prompts.

Importing this keeps JAX on the CPU, as ``plrjax.host.torch`` does.
"""

import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from plrjax import Curriculum, Finite, TaskForecast, Ticket
from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax.host import saved
from plrjax.host.prompts import prompt_space
from plrjax.host.stateful import Stateful

with needing("trl"):
    import accelerate.utils
    import torch
    import trl

from plrjax.host.torch import CurriculumSampler

__all__ = ["CurriculumGRPOTrainer"]

_TESTED = "1.20.0"
_FILE = "curriculum.npz"
_HOOKS = {  # The private methods that are overridden or called, and their first parameters.
    "_generate_and_score_completions": ["inputs"],
    "_calculate_rewards": [],
    "_save_optimizer_and_scheduler": ["output_dir"],
    "_load_optimizer_and_scheduler": ["checkpoint"],
}


class CurriculumGRPOTrainer(trl.GRPOTrainer):
    """Takes the arguments of ``GRPOTrainer``, and lets a curriculum choose the prompts to answer.

    Prompts are drawn just before each generation, and their rewards, weighted and summed, go back
    to the curriculum just after it. An epoch has as many steps as in ``GRPOTrainer``. Evaluation is
    unchanged.

    Args:
        curriculum: A function from ``prompt_space(train_dataset)`` to a curriculum, such as the
            class ``plrjax.MoPPS``; or a curriculum with a task for each row of the dataset. By
            default, ``TaskForecast``. The attribute has it as a ``Stateful``.

    Raises:
        RuntimeError: If this version of TRL lacks a private method that is needed.
    """

    curriculum: Stateful

    def __init__(
        self,
        *given: Any,
        curriculum: Curriculum | Callable[[Finite], Curriculum] | None = None,
        **named: Any,
    ) -> None:
        _check_hooks()
        curriculum = TaskForecast if curriculum is None else curriculum
        if not isinstance(curriculum, Curriculum):
            checks.function("curriculum", curriculum, "space -> Curriculum, such as plrjax.MoPPS")
        super().__init__(*given, **named)
        dataset = self.train_dataset
        if not hasattr(dataset, "__len__"):
            raise TypeError(
                "a curriculum draws rows in any order, so train_dataset must be a Dataset and not "
                "a stream; make one with Dataset.from_list(list(stream.take(n)))"
            )
        if not isinstance(curriculum, Curriculum):
            curriculum = curriculum(prompt_space(dataset))
        num_prompts = self.args.generation_batch_size // self.num_generations
        self._sampler = CurriculumSampler(curriculum, num_prompts, seed=self.args.seed)
        if (size := self._sampler._size) != len(dataset):
            raise ValueError(f"curriculum has {size} tasks, and train_dataset {len(dataset)} rows")
        self.curriculum = self._sampler.curriculum
        self._gathered_rewards: torch.Tensor | None = None

    def estimated_success(self) -> np.ndarray:
        """For each row of ``train_dataset``, the reward to expect, from 0 (the lowest) to 1.

        ``LearningProgress`` gives NaN for a row that it has not seen.
        """
        return self._sampler.estimated_success()

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Any:
        """The data loader reads ahead of the rewards, so its rows are replaced here."""
        if not self.model.training:
            return super()._generate_and_score_completions(inputs)
        drawn = self._sampler._draw(_from_main_process)
        first = self.accelerator.process_index * len(inputs)
        own = drawn.repeat(self.num_generations)[first : first + len(inputs)]
        rows = self.train_dataset.__getitems__(own.tolist())
        self._gathered_rewards = None
        batch = super()._generate_and_score_completions(
            [{name: row[name] for name in inputs[0]} for row in rows]
        )
        self._report(drawn)
        return batch

    def _calculate_rewards(self, *given: Any, **named: Any) -> Any:
        self._gathered_rewards = super()._calculate_rewards(*given, **named)
        return self._gathered_rewards

    def _report(self, drawn: np.ndarray) -> None:
        each = self._gathered_rewards
        if each is None or len(each) != len(drawn) * self.num_generations:
            raise _untested("its _calculate_rewards no longer gives the rewards of all processes")
        totals = (each * self.reward_weights.to(each.device)).nansum(dim=1)
        totals = totals.masked_fill(each.isnan().all(dim=1), torch.nan)
        rewards = totals.float().cpu().numpy().reshape(len(drawn), -1)
        self._sampler.update(drawn, rewards)
        differ = np.fmax.reduce(rewards, axis=1) > np.fmin.reduce(rewards, axis=1)
        metrics = {"groups_with_gradient": differ.mean()} | self.curriculum.metrics()
        for name, value in metrics.items():
            self._metrics["train"][f"curriculum/{name}"].append(float(value))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """This comes before the trainer's state is written and older checkpoints are deleted."""
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            saved.write(Path(output_dir, _FILE), self._sampler.state_dict())

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        if not (path := Path(checkpoint, _FILE)).exists():
            warnings.warn(
                f"{checkpoint} has no {_FILE}, so the curriculum starts anew", stacklevel=1
            )
            return
        try:
            self._sampler.load_state_dict(saved.read(path))
        except ValueError as error:
            raise ValueError(
                f"{path} does not fit this dataset, batch size and curriculum: {error}. To resume "
                "with a new curriculum, move that file away"
            ) from error


def _from_main_process(ticket: Ticket) -> Ticket:
    """Every process keeps the curriculum, but CPUs of two kinds may round differently."""
    return accelerate.utils.broadcast_object_list([ticket])[0]


def _check_hooks() -> None:
    for name, wanted in _HOOKS.items():
        method = getattr(trl.GRPOTrainer, name, None)
        if (
            method is None
            or list(inspect.signature(method).parameters)[1:][: len(wanted)] != wanted
        ):
            raise _untested(f"its GRPOTrainer has no {name}({', '.join(wanted) or '...'})")


def _untested(reason: str) -> RuntimeError:
    return RuntimeError(
        f"CurriculumGRPOTrainer cannot work with trl {trl.__version__}: {reason}. It was tested "
        f"with trl {_TESTED}"
    )
