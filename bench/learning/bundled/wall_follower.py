"""A yardstick for the maze suite: walk to a wall, and keep it on the right."""

import jax
import jax.numpy as jnp

from plrjax import Decision, Policy
from plrjax.envs import maze
from plrjax.envs.maze.env import FORWARD, LEFT, RIGHT, WALL
from plrjax.training import evaluate


def _act(key, memory, observation):
    has_wall, has_turned = memory
    wall_ahead, wall_right = observation.cells[:, 3, 2] == WALL, observation.cells[:, 4, 3] == WALL
    turns = has_wall & ~wall_right & ~has_turned
    action = jnp.where(turns, RIGHT, jnp.where(wall_ahead, LEFT, FORWARD))
    return (has_wall | wall_ahead | wall_right, turns), Decision(action)


def success():
    env, levels = maze.Maze(), maze.concatenate(maze.held_out().values())
    policy = Policy(_act, (jnp.bool_(False), jnp.bool_(False)))
    return evaluate(jax.random.key(0), env, policy, levels, env.max_steps).success.mean().item()
