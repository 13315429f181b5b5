"""Syllabus's TaskSampler, and rollouts in the form that each library takes."""

import importlib.metadata
import importlib.util
import types

import gymnasium
import numpy as np
import torch

from plrjax import Trajectory

NUM_ACTIONS = 4


def load():
    """Loads the sampler's file alone: importing the package needs many more libraries."""
    distribution = importlib.metadata.distribution("syllabus-rl")
    path = distribution.locate_file("syllabus/curricula/plr/task_sampler.py")
    spec = importlib.util.spec_from_file_location("syllabus_task_sampler", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.TaskSampler


PeerSampler = load()


def make(num_tasks, num_steps, num_actors, **options):
    actions = gymnasium.spaces.Discrete(NUM_ACTIONS)
    return PeerSampler(list(range(num_tasks)), num_steps, actions, num_actors, **options)


def rollouts(rng, num_tasks, num_steps, num_actors, done_rate):
    """Yields (tasks, trajectory) for ever. An actor takes a random task at each episode's end."""
    shape = num_steps, num_actors
    playing = rng.integers(num_tasks, size=num_actors)
    while True:
        done = rng.random(shape) < done_rate
        tasks = np.empty(shape, np.int32)
        for t in range(num_steps):
            tasks[t] = playing
            playing = np.where(done[t], rng.integers(num_tasks, size=num_actors), playing)
        reward, value, advantage = rng.standard_normal((3, *shape), np.float32)
        logits = rng.standard_normal((*shape, NUM_ACTIONS), np.float32)
        never = np.zeros(shape, bool)
        yield tasks, Trajectory(reward, done, never, value, advantage=advantage, logits=logits)


def storage(tasks, trajectory):
    """The same rollout for Syllabus, whose mask is 0 on the step after an ending."""

    def tensor(array):
        return torch.tensor(array)[..., None]

    masks = np.pad(~trajectory.terminated, ((1, 0), (0, 0)), constant_values=True)
    return types.SimpleNamespace(
        tasks=tensor(tasks),
        masks=tensor(masks.astype(np.float32)),
        rewards=tensor(trajectory.reward),
        value_preds=tensor(trajectory.value),
        returns=tensor(trajectory.value + trajectory.advantage),
        action_log_dist=torch.tensor(trajectory.logits),
    )
