"""Times the maze beside jaxued's: 1,024 actors under a random policy, replaying their levels."""

import jax
import jax.numpy as jnp

import plrjax
from bench import timing
from bench.peers.libraries import jaxued_peer as peer
from plrjax.envs import maze

NUM_ACTORS, NUM_STEPS, TARGET = 1024, 256, 3
KEYS = timing.key_stream()


def random_actions(key, n):
    """A multiplicative hash: jax.random would cost a third as much as the maze itself."""
    actors = jnp.arange(1, n + 1, dtype="uint32")
    return ((actors * (jax.random.key_data(key)[0] | 1) >> 16) * 3 >> 16).astype("int32")


def ours(levels):
    env, n = maze.Maze(), len(levels.heading)
    policy = plrjax.Policy(lambda key, memory, _: (memory, plrjax.Decision(random_actions(key, n))))

    def rollout(actors, key):
        actors, trajectory, steps = plrjax.rollout(key, env, policy, actors, NUM_STEPS)
        return actors, (steps.observation.cells, trajectory.reward, trajectory.done)

    return rollout, plrjax.start(next(KEYS), env, policy, levels)


def theirs(levels, unroll=1):
    env = peer.AutoReplayWrapper(peer.Maze())

    def step(state, key):
        # The maze reads no key, so they can share one. Only the channel with the cells is kept.
        observation, state, reward, done, _ = jax.vmap(env.step, (None, 0, 0))(
            key, state, random_actions(key, len(levels.heading))
        )
        return state, (observation.image[..., 0], reward, done)

    def rollout(state, key):
        return jax.lax.scan(step, state, jax.random.split(key, NUM_STEPS), unroll=unroll)

    _, state = jax.vmap(env.reset_to_level, (None, 0))(next(KEYS), peer.their_levels(levels))
    return rollout, state


def loop(make, num_actors, *options):
    levels = maze.RandomMazes(num_walls=60).sample_batch(jax.random.key(1), num_actors)
    return timing.Loop(*make(levels, *options), lambda: next(KEYS)[None])


def main():
    times = timing.medians([loop(make, NUM_ACTORS) for make in (theirs, ours)], rounds=15)
    timing.heading("Maze steps a second: jaxued", "plrjax", "Speed-up", "Target")
    rates = (f"{NUM_ACTORS * NUM_STEPS / seconds / 1e6:.1f}M" for seconds in times)
    timing.row(*rates, f"{times[0] / times[1]:.1f}x", timing.verdict(times[0] / times[1], TARGET))


if __name__ == "__main__":
    print(timing.machine())
    main()
