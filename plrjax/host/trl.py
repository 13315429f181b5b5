"""TRL's ``GRPOTrainer``, with a curriculum that chooses its prompts.

Importing this module keeps JAX on the CPU, as ``plrjax.host.torch`` does.
"""

import dataclasses
import fnmatch
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from plrjax import Curriculum, Finite, TaskForecast, Ticket
from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax.host import saved
from plrjax.host.arrays import to_numpy
from plrjax.host.prompts import prompt_space
from plrjax.host.rewards import Rewards
from plrjax.host.stateful import Stateful

with needing("trl"):
    import accelerate.utils
    import torch
    import transformers
    import trl

from plrjax.host.torch import CurriculumSampler

__all__ = ["CurriculumGRPOTrainer"]

_TESTED = "1.20.0 and 1.21.0"
_FILE = "curriculum.npz"
_HOOKS = {  # The private methods that are overridden or called, and their first parameters.
    "_generate_and_score_completions": ["inputs"],
    "_calculate_rewards": [],
    "_save_optimizer_and_scheduler": ["output_dir"],
    "_load_optimizer_and_scheduler": ["checkpoint"],
}
_AGGREGATIONS = "sum_then_normalize", "normalize_then_sum"
_PARALLELISMS = {"tp": "tensor", "cp": "context", "sp": "sequence"}
_OPTIONS = """
    model args train_dataset eval_dataset processing_class callbacks optimizers peft_config
    quantization_config tools rollout_func environment_factory max_tool_calling_iterations
    reward_funcs reward_processing_classes reward_weights multi_objective_aggregation scale_rewards
    num_generations num_generations_eval generation_batch_size steps_per_generation num_iterations
    shuffle_dataset max_completion_length temperature top_p top_k min_p repetition_penalty
    generation_kwargs chat_template_kwargs cache_implementation pad_to_multiple_of use_vllm vllm_*
    use_transformers_* transformers_continuous_batching_config ds3_gather_for_generation
    model_init_kwargs trust_remote_code disable_dropout cast_lm_head_to_fp32 router_aux_loss_coef
    loss_type beta epsilon epsilon_high delta sapo_* vespo_* importance_sampling_level
    mask_truncated_completions off_policy_mask_threshold use_bias_correction_kl top_entropy_quantile
    entropy_* use_adaptive_entropy sync_ref_model ref_model_* log_* num_completions_to_print
"""


class CurriculumGRPOTrainer(trl.GRPOTrainer):
    """A ``GRPOTrainer``, with the same arguments, whose prompts are chosen by a curriculum.

    Prompts are drawn just before each generation, and their rewards, combined as TRL combines them,
    go back to the curriculum just after it. An epoch has as many steps as in ``GRPOTrainer``.
    Evaluation is unchanged.

    Args:
        curriculum: A function from ``prompt_space(train_dataset)`` to a curriculum, such as the
            class ``plrjax.MoPPS``; or a curriculum with a task for each row of the dataset.
            ``None`` means ``TaskForecast``. The attribute of this name has the curriculum as a
            ``Stateful``.
        success_reward: The reward function that says whether an answer is right, or its name. A
            reward of 1 or more is a success, 0 or less a failure, and one between is partial
            credit. The curriculum then learns from success, unless its ``outcome`` is ``"return"``.
            Given a list, an answer must pass each of those functions that scores it.

    Attributes:
        understood_options: The names, or patterns, of TRL's options that are known to work with a
            curriculum. An option that a later TRL adds must keep its default, or be added here.

    Raises:
        ValueError: If an option would keep the trainer from following the curriculum's draws.
        RuntimeError: If this version of TRL lacks a private method that the trainer needs.
    """

    curriculum: Stateful
    understood_options: ClassVar[set[str]] = set(_OPTIONS.split())

    def __init__(
        self,
        *given: Any,
        curriculum: Curriculum | Callable[[Finite], Curriculum] | None = None,
        success_reward: Any | Sequence[Any] | None = None,
        **named: Any,
    ) -> None:
        _check_hooks()
        curriculum = TaskForecast if curriculum is None else curriculum
        if not isinstance(curriculum, Curriculum):
            checks.function("curriculum", curriculum, "space -> Curriculum, such as plrjax.MoPPS")
        bound = inspect.signature(trl.GRPOTrainer).bind_partial(*given, **named)
        self._check_arguments(bound.arguments)
        super().__init__(*given, **named)
        self._check_processes()
        columns = self._columns(success_reward)
        dataset = self.train_dataset
        if not hasattr(dataset, "__len__"):
            raise TypeError(
                "a curriculum draws rows in any order, so train_dataset must be a Dataset and not "
                "a stream; make one with Dataset.from_list(list(stream.take(n)))"
            )
        if not isinstance(curriculum, Curriculum):
            curriculum = curriculum(prompt_space(dataset))
        normalizes = self.args.multi_objective_aggregation == "normalize_then_sum"
        self._rewards = Rewards(self.reward_func_names, columns, normalizes, _has_range(curriculum))
        curriculum = _fitted_to(self._rewards, curriculum)
        num_prompts = self.args.generation_batch_size // self.num_generations
        self._sampler = CurriculumSampler(curriculum, num_prompts, seed=self.args.seed)
        if (size := self._sampler._size) != len(dataset):
            raise ValueError(f"curriculum has {size} tasks, and train_dataset {len(dataset)} rows")
        self.curriculum = self._sampler.curriculum
        self._gathered_rewards: torch.Tensor | None = None

    def estimated_success(self) -> np.ndarray:
        """Predicts, for each row of ``train_dataset``, the chance that an answer is right.

        Without ``success_reward``, an answer counts as 0 at the low end of recent rewards and as 1
        at the high end. While all rewards are equal it counts as 0, unless a single reward function
        has always given 1.

        Returns:
            [N] a chance from 0 to 1 for each of the N rows. ``LearningProgress`` gives NaN for a
            row that it has not seen.

        Raises:
            ValueError: If any of several reward functions could be the one that means success, and
                ``success_reward`` has not said which.
        """
        learns_success = getattr(self.curriculum.config, "outcome", None) == "success"
        if not learns_success and (names := self._rewards.success_candidates()):
            raise ValueError(
                f"any of the reward functions {', '.join(names)} could mean success. Name the one "
                "that does with success_reward=, and leave the curriculum's outcome at its "
                "default. trainer.curriculum.predict(rows) forecasts their total, from 0 to 1"
            )
        return self._sampler.estimated_success()

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        """Refuses, before a model is loaded, the options that a curriculum cannot follow."""
        if arguments.get("train_dataset") is None:
            raise ValueError(
                "train_dataset is missing, and a curriculum chooses among its rows. With "
                "environment_factory, give a row for each task: reset() gets the row's columns"
            )
        if type(self)._get_train_sampler is not trl.GRPOTrainer._get_train_sampler:
            raise ValueError(
                f"{type(self).__name__} has its own _get_train_sampler, whose order the curriculum "
                "would replace; remove it, or subclass trl.GRPOTrainer"
            )
        args = arguments.get("args")
        for name in [name for name, x in arguments.items() if x is not None] + _options_set(args):
            if not any(fnmatch.fnmatchcase(name, x) for x in self.understood_options):
                raise ValueError(
                    f"CurriculumGRPOTrainer does not know the option {name} of trl "
                    f"{trl.__version__}. Leave it at its default. Or, if it changes neither which "
                    "prompts are answered nor how rewards are combined, first call "
                    f"CurriculumGRPOTrainer.understood_options.add({name!r})"
                )
        if args is not None:
            name = "multi_objective_aggregation"
            checks.one_of(name, getattr(args, name), _AGGREGATIONS)
            _check_parallelism(args.parallelism_config)
            if args.accelerator_config.split_batches:
                raise ValueError(
                    "with split_batches, a process answers only a part of the prompts that are "
                    "drawn for it; set split_batches=False in accelerator_config"
                )

    def _check_processes(self) -> None:
        """Refuses parallelism that the model, DeepSpeed or the launcher asks for, not ``args``."""
        _check_parallelism(self.accelerator.parallelism_config, self.get_tp_size())

    def _columns(self, chosen: Any) -> list[int]:
        """Returns the index of each reward function that ``success_reward`` names."""
        columns = []
        for one in chosen if isinstance(chosen, list | tuple) else [chosen] * (chosen is not None):
            known = self.reward_func_names if isinstance(one, str) else self.reward_funcs
            if len(found := [i for i, x in enumerate(known) if x == one]) != 1:
                raise ValueError(
                    "success_reward must be exactly one of the reward functions, or its name: "
                    f"{', '.join(self.reward_func_names)}; got {one!r}"
                )
            columns += found
        return columns

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Any:
        """Replaces the data loader's rows by a fresh draw, as the loader reads ahead of rewards."""
        if not self.model.training:
            return super()._generate_and_score_completions(inputs)
        self._check_processes()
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
        """Tells the curriculum the rewards of the last generation, and logs its metrics."""
        each = self._gathered_rewards
        if each is None or len(each) != len(drawn) * self.num_generations:
            raise _untested("its _calculate_rewards no longer gives the rewards of all processes")
        grouped = to_numpy(each, np.float32).reshape(len(drawn), self.num_generations, -1)
        rewards, success = self._rewards.combine(grouped, to_numpy(self.reward_weights))
        self._sampler.update(drawn, rewards, success)
        differ = np.fmax.reduce(rewards, axis=1) > np.fmin.reduce(rewards, axis=1)
        metrics = {"groups_with_gradient": differ.mean()} | self.curriculum.metrics()
        for name, value in metrics.items():
            self._metrics["train"][f"curriculum/{name}"].append(float(value))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """Also saves the curriculum, before TRL writes its state and deletes older checkpoints."""
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            stored = self._sampler.state_dict() | {"rewards": self._rewards.state_dict()}
            saved.write(Path(output_dir, _FILE), stored)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        if not (path := Path(checkpoint, _FILE)).exists():
            warnings.warn(
                f"{checkpoint} has no {_FILE}, so the curriculum starts anew", stacklevel=1
            )
            return
        stored = saved.read(path)
        if self._rewards.success_columns:  # The run may have begun without success_reward.
            stored["config"].pop("config.outcome", None)
        try:
            self._sampler.load_state_dict(stored)
        except ValueError as error:
            raise ValueError(
                f"{path} does not fit this dataset, batch size and curriculum: {error}. To resume "
                "with a new curriculum, move that file away"
            ) from error
        self._rewards.load_state_dict(stored.get("rewards", {}))


def _fitted_to(rewards: Rewards, curriculum: Curriculum) -> Curriculum:
    """Returns the curriculum, set to learn from success if a reward function is named for it."""
    outcome = getattr(curriculum, "outcome", None)
    if rewards.success_columns and outcome in ("both", "success"):
        return curriculum.replace(outcome="success")
    if outcome == "success":
        raise ValueError(
            "a curriculum with outcome='success' needs success_reward=, the reward function that "
            f"says whether an answer is right: one of {', '.join(rewards.names)}"
        )
    if rewards.normalizes and _has_range(curriculum):
        raise ValueError(
            "under normalize_then_sum the total reward has no fixed units, so leave the "
            "curriculum's return_range at None"
        )
    return curriculum


def _has_range(curriculum: Curriculum) -> bool:
    """Returns whether the curriculum, or any part of it, was given a ``return_range``."""
    paths = (path for path, _ in jax.tree_util.tree_leaves_with_path(curriculum))
    return any(".return_range" in jax.tree_util.keystr(path) for path in paths)


def _options_set(args: Any) -> list[str]:
    """Returns the names of GRPO's own options that ``args`` does not leave at their defaults."""
    general = {field.name for field in dataclasses.fields(transformers.TrainingArguments)}
    names = []
    for field in dataclasses.fields(trl.GRPOConfig):
        make = field.default_factory
        default = field.default if make is dataclasses.MISSING else make()
        if field.name not in general and getattr(args, field.name, default) != default:
            names.append(field.name)
    return names


def _check_parallelism(config: Any, tp_size: int = 1) -> None:
    """Refuses to split a model over processes, since each process gets prompts of its own."""
    for short, kind in _PARALLELISMS.items():
        size = max(getattr(config, f"{short}_size", None) or 1, tp_size if short == "tp" else 1)
        if size > 1:
            raise ValueError(
                f"CurriculumGRPOTrainer gives each process its own prompts, so it cannot work with "
                f"{kind} parallelism ({short}_size={size}); use data parallelism alone"
            )


def _from_main_process(ticket: Ticket) -> Ticket:
    """Returns the main process's ticket, as CPUs of two kinds may round, and draw, differently."""
    return accelerate.utils.broadcast_object_list([ticket])[0]


def _check_hooks() -> None:
    """Checks that this version of TRL has the private methods that the trainer relies on."""
    for name, wanted in _HOOKS.items():
        method = getattr(trl.GRPOTrainer, name, None)
        names = [] if method is None else list(inspect.signature(method).parameters)[1:]
        if method is None or names[: len(wanted)] != wanted:
            raise _untested(f"its GRPOTrainer has no {name}({', '.join(wanted) or '...'})")


def _untested(reason: str) -> RuntimeError:
    return RuntimeError(
        f"CurriculumGRPOTrainer cannot work with trl {trl.__version__}: {reason}. It was tested "
        f"with trl {_TESTED}"
    )
