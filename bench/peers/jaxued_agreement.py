"""Checks that LevelBuffer's published rule and the maze give what jaxued gives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from bench.peers.libraries import jaxued_peer as peer
from plrjax import LevelBuffer
from plrjax.envs import maze

BATCH = 32


def check_buffer(capacity, num_rounds, temperature, staleness_coef):
    """Each round offers a batch, many of them repeats, then draws and updates another.

    The libraries have different random streams, so jaxued is told which slots were drawn. No two
    scores are equal, because ties are ranked differently on purpose.
    """
    ours = LevelBuffer(capacity, temperature, staleness_coef, evict="lowest_weight")
    theirs = peer.sampler(capacity, temperature, staleness_coef)
    rng = np.random.default_rng(capacity)
    pool = maze.RandomMazes().sample_batch(jax.random.key(0), 4 * capacity)
    scores = np.float32(rng.permutation(num_rounds * 2 * BATCH)).reshape(num_rounds, 2, BATCH)

    @jax.jit
    def both(key, state, sampler, offered, scores):
        levels = jax.tree.map(lambda x: x[offered], pool)
        state = ours.insert(state, levels, scores[0])
        sampler, _ = theirs.insert_batch(sampler, peer.their_levels(levels), scores[0])
        state, drawn = ours.sample(key, state, BATCH)
        for slot in drawn.handle.slot:
            now = sampler["episode_count"] + 1
            times = sampler["timestamps"].at[slot].set(now)
            sampler = sampler | {"timestamps": times, "episode_count": now}
        state = ours.update(state, drawn.handle, scores[1])
        sampler = theirs.update_batch(sampler, drawn.handle.slot, scores[1])
        return state, sampler, ours.sample_weights(state), theirs.level_weights(sampler)

    example = jax.tree.map(lambda x: x[0], pool)
    state, sampler = ours.init(example), theirs.initialize(peer.their_levels(example))
    for key, round_scores in zip(
        jax.random.split(jax.random.key(1), num_rounds), scores, strict=True
    ):
        offered = rng.integers(4 * capacity, size=BATCH)
        state, sampler, our_weights, their_weights = both(
            key, state, sampler, offered, round_scores
        )
        chex.assert_trees_all_equal(peer.their_state(state), sampler)
        np.testing.assert_allclose(our_weights, their_weights, rtol=1e-4, atol=1e-30)
    return int(state.generations.sum() - state.size)


def check_maze(our_levels, their_levels):
    """Plays the same actions, mostly forward, to each episode's end. Returns steps and goals."""
    ours, theirs, key = maze.Maze(), peer.Maze(*our_levels.walls.shape[1:]), jax.random.key(0)

    def episode(our_level, their_level, actions):
        def step(states, action):
            mine = ours.step(key, states[0], action)
            observation, state, reward, done, _ = theirs.step(key, states[1], action)
            ours_seen = mine.observation, mine.reward, mine.terminated | mine.truncated
            return (mine.state, state), (
                ours_seen,
                (peer.our_observation(observation), reward, done),
            )

        (mine, our_state) = ours.reset(key, our_level)
        (observation, their_state) = theirs.reset_to_level(key, their_level)
        _, steps = jax.lax.scan(step, (our_state, their_state), actions)
        return (mine, peer.our_observation(observation)), steps

    shape = len(our_levels.heading), ours.max_steps
    actions = np.random.default_rng(0).choice(3, shape, p=[0.2, 0.2, 0.6])
    first, steps = jax.device_get(jax.jit(jax.vmap(episode))(our_levels, their_levels, actions))
    chex.assert_trees_all_equal(*first)
    done = steps[1][2]
    assert done[:, -1].all()
    playing = np.cumsum(done, axis=1) - done == 0
    mine, other = jax.tree.map(lambda x: x[playing], steps)
    chex.assert_trees_all_equal((mine[0], mine[2]), (other[0], other[2]))
    np.testing.assert_allclose(mine[1], other[1], rtol=0, atol=2e-7)
    return np.array([playing.sum(), (other[1] > 0).sum()])


def check():
    settings = [
        (4000, 600, 0.3, 0.3),
        (200, 600, 0.3, 0.3),
        (200, 300, 1.0, 0.5),
        (50, 300, 0.1, 0.1),
    ]
    evictions = sum(check_buffer(*setting) for setting in settings)
    offers = BATCH * sum(num_rounds for _, num_rounds, _, _ in settings)
    print(
        f"The buffers agree through {offers:,} offers and as many updates: {evictions:,} evictions."
    )

    published = maze.from_text(peer.published_text()), peer.published_levels()
    counts = check_maze(*jax.tree.map(lambda x: jnp.repeat(x, 100, axis=0), published))
    others = [maze.RandomMazes(9, 14, n).sample_batch(jax.random.key(n), 1000) for n in (0, 25, 60)]
    for levels in (*others, maze.concatenate(list(maze.held_out().values()))):
        counts += check_maze(levels, peer.their_levels(levels))
    print(f"The mazes agree on {counts[0]:,} steps, of which {counts[1]:,} reach the goal.\n")


if __name__ == "__main__":
    check()
