"""jaxued's sampler and maze, and levels in the form that each library takes."""

import jax
import jax.numpy as jnp

from plrjax.envs import maze

jax.tree_map = jax.tree.map  # jaxued 0.0.1 still calls it by this name.

from jaxued.environments.maze import Level, Maze, make_level_generator  # noqa: E402
from jaxued.environments.maze.level import prefabs  # noqa: E402
from jaxued.level_sampler import LevelSampler  # noqa: E402
from jaxued.utils import compute_max_returns, max_mc  # noqa: E402
from jaxued.wrappers import AutoReplayWrapper  # noqa: E402

__all__ = ["AutoReplayWrapper", "Maze", "compute_max_returns", "make_level_generator", "max_mc"]

PUBLISHED = (
    "SixteenRooms",
    "SixteenRooms2",
    "Labyrinth",
    "LabyrinthFlipped",
    "Labyrinth2",
    "StandardMaze",
    "StandardMaze2",
    "StandardMaze3",
)


def published_text():
    """The eight published test mazes, from the installed package."""
    return "\n\n".join(prefabs[name] for name in PUBLISHED) + "\n"


def published_levels():
    return Level.load_prefabs(PUBLISHED)


def sampler(capacity, temperature=0.3, staleness_coef=0.3):
    return LevelSampler(
        capacity,
        replay_prob=0.8,
        staleness_coeff=staleness_coef,
        minimum_fill_ratio=0.5,
        prioritization_params={"temperature": temperature},
        duplicate_check=True,
    )


def their_levels(levels):
    """jaxued's positions are (x, y)."""
    height, width = (jnp.full(levels.heading.shape, n) for n in levels.walls.shape[-2:])
    agent, goal = (jnp.uint32(position[..., ::-1]) for position in (levels.agent, levels.goal))
    return Level(levels.walls, goal, agent, jnp.uint8(levels.heading), width, height)


def our_observation(observation):
    """jaxued's first channel is 2 for a wall and 8 for the goal, with rows and columns swapped."""
    kind = observation.image[..., 0].swapaxes(-1, -2)
    cells = jnp.uint8(kind == 2) + 2 * jnp.uint8(kind == 8)
    return maze.MazeObservation(cells, jnp.int32(observation.agent_dir))


def their_state(state):
    """A state of jaxued's sampler with the same contents as one of a LevelBuffer."""
    return {
        "levels": their_levels(state.levels),
        "scores": jnp.where(state.filled, state.scores, -jnp.inf),
        "timestamps": jnp.int32(state.clock.last_drawn.low),
        "size": state.size,
        "episode_count": jnp.int32(state.clock.now.low),
    }


if __name__ == "__main__":
    print(published_text(), end="")
