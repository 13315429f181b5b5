"""Mazes of 60 wall draws that are picked by their shortest path, which no curriculum can see.

Uniform draws from them show how much there is to gain by choosing among such mazes.
"""

import functools

import jax

import plrjax
from plrjax.envs import maze

_NUM_LEVELS, _BATCH = 8192, 16_384


@functools.cache
def _at_least(moves):
    space, kept = maze.RandomMazes(num_walls=60), []
    draw = jax.jit(space.sample_batch, static_argnums=1)
    while sum(len(levels.heading) for levels in kept) < _NUM_LEVELS:
        levels = draw(jax.random.key(len(kept)), _BATCH)
        is_long = jax.device_get(maze.shortest_path(levels) >= moves)
        kept.append(jax.device_get(levels)[is_long])
    return plrjax.Finite(maze.concatenate(kept)[:_NUM_LEVELS])


def solvable():
    return _at_least(1)


def long():
    return _at_least(20)
