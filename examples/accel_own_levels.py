"""ACCEL on a level type of your own, in a training loop of your own.

A runner must clear a row of hurdles, each with the one jump that suits its height. The generator
only makes low hurdles. ACCEL edits the tracks that the runner sometimes finishes, so they grow as
it learns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import plrjax

NUM_HURDLES, NUM_HEIGHTS, NUM_ACTORS, NUM_ATTEMPTS = 4, 10, 32, 8


class Track(NamedTuple):  # Any pytree of arrays is a level.
    heights: jax.Array


def low_track(key):
    return Track(jax.random.randint(key, (NUM_HURDLES,), 0, 2))


def edit(key, track):
    """Raises or lowers one hurdle."""
    where_key, how_key = jax.random.split(key)
    hurdle = jax.random.randint(where_key, (), 0, NUM_HURDLES)
    heights = track.heights.at[hurdle].add(jax.random.rademacher(how_key, ()))
    return Track(heights.clip(0, NUM_HEIGHTS - 1))


def run(key, logits, tracks):
    """Plays each track several times. The policy has a row of logits over jumps for each height."""
    jumps = jax.random.categorical(
        key, logits[tracks.heights], shape=(NUM_ATTEMPTS, *tracks.heights.shape)
    )
    cleared = jnp.cumprod(jumps == tracks.heights, axis=-1)  # A fall ends the attempt.
    return jumps, cleared


def outcomes(cleared):
    return plrjax.Trajectory.from_episodes(cleared[..., -1])  # [attempts, tracks]


def loss(logits, tracks, jumps, cleared):
    """Returns the REINFORCE loss, with a reward for each hurdle cleared."""
    return -(jax.nn.log_softmax(logits)[tracks.heights, jumps] * cleared).mean()


curriculum = plrjax.ACCEL(
    plrjax.Generated(low_track, edit),
    score="learnability",
    learnability_decay=0.7,
    capacity=128,
    num_edits=2,
)


def step(carry, key):
    logits, state = carry
    scout_key, draw_key, run_key = jax.random.split(key, 3)
    state = curriculum.scout(
        scout_key, state, lambda k, tracks: outcomes(run(k, logits, tracks)[1])
    )
    state, drawn = curriculum.sample(draw_key, state, NUM_ACTORS)
    jumps, cleared = run(run_key, logits, drawn.levels)
    state = curriculum.update(state, drawn, outcomes(cleared))
    logits -= 8.0 * jax.grad(loss)(logits, drawn.levels, jumps, cleared)
    return (logits, state), drawn


@jax.jit
def train(carry, key):
    (logits, state), drawn = jax.lax.scan(step, carry, jax.random.split(key, 40))
    any_height = Track(jax.random.randint(key, (1000, NUM_HURDLES), 0, NUM_HEIGHTS))
    finished = run(key, logits, any_height)[1][..., -1].mean()
    return (logits, state), (drawn.levels.heights[-1].max(), drawn.num_edits[-1].mean(), finished)


carry = jnp.zeros((NUM_HEIGHTS, NUM_HEIGHTS)), curriculum.init(jax.random.key(0), NUM_ACTORS)
for key in jax.random.split(jax.random.key(1), 8):
    carry, (tallest, edits, finished) = train(carry, key)
    print(
        f"tallest hurdle {tallest}, {edits:3.0f} edits deep; finishes {finished:.0%} of all tracks"
    )
