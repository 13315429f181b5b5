"""Fits an ensemble to a continuous grid, and explores by where its members disagree.

Each round plans in ``Imagination``, plays the best plan for real, and fits the ensemble again.
The same number of random steps is the baseline.
"""

import functools

import jax
import jax.numpy as jnp

import plrjax
from plrjax.envs import ContinuousGrid, Imagination

SIZE, NUM_MEMBERS, NUM_FEATURES = 20, 5, 128
NUM_ROUNDS, NUM_PLANS, HORIZON = 60, 128, 6
GRID = ContinuousGrid(SIZE, SIZE, max_steps=NUM_ROUNDS * HORIZON + 1, sigma=0.05)


def features(member, position, action):
    """Returns random Fourier features, so that data in one place says little about another."""
    waves = jnp.cos(position @ member["frequencies"] + member["phases"]) / (NUM_FEATURES / 2) ** 0.5
    return jnp.concatenate([waves, action], axis=-1)


def new_member(key):
    """Makes an ensemble member with its own random weights, which only data can correct."""
    frequency_key, phase_key, guess_key = jax.random.split(key, 3)
    return {
        "frequencies": jax.random.normal(frequency_key, (2, NUM_FEATURES)) / 3,
        "phases": jax.random.uniform(phase_key, (NUM_FEATURES,), maxval=2 * jnp.pi),
        "weights": jax.random.normal(guess_key, (NUM_FEATURES + 2, 2)) * 0.2,
        "uncertainty": jnp.eye(NUM_FEATURES + 2),
    }


def fit(member, position, action, next_position):
    """Updates a member on a batch of moves, by recursive least squares."""
    x = features(member, position, action)
    spread = x @ member["uncertainty"]
    gain = jnp.linalg.solve(spread @ x.T + 0.1 * jnp.eye(len(x)), spread).T
    errors = next_position - position - x @ member["weights"]
    return member | {
        "weights": member["weights"] + gain @ errors,
        "uncertainty": member["uncertainty"] - gain @ spread,
    }


def predict(ensemble, position, action):
    moves = jax.vmap(lambda m: features(m, position, action) @ m["weights"])(ensemble)
    return (position + moves).clip(0, SIZE), jnp.full(moves.shape, GRID.sigma**2)


def following(plans):
    """Returns a policy that follows ``plans``, [HORIZON, actors, 2]. Its memory is the time."""
    return plrjax.Policy(lambda key, t, _: (t + 1, plrjax.Decision(plans[t[0] % HORIZON])), 0)


def best_plan(key, ensemble, position):
    """Imagines straight runs in random directions, and returns the most disputed one."""
    plan_key, play_key = jax.random.split(key)
    directions = jax.random.uniform(plan_key, (NUM_PLANS, 2), minval=-1)
    plans = jnp.stack([directions] * HORIZON)
    dream = Imagination(functools.partial(predict, ensemble), GRID.action_space, HORIZON)
    dreamers = plrjax.start(play_key, dream, following(plans), jnp.stack([position] * NUM_PLANS))
    _, trajectory, _ = plrjax.rollout(play_key, dream, following(plans), dreamers, HORIZON)
    return plans[:, trajectory.reward.sum(axis=0).argmax()]


@jax.jit
def explore(key, is_curious):
    """Explores, and returns the share of the grid's 2 by 2 squares that were visited."""

    def one_round(carry, key):
        ensemble, actor = carry
        plan_key, random_key, play_key = jax.random.split(key, 3)
        plan = best_plan(plan_key, ensemble, actor.observation[0])
        aimless = jax.random.uniform(random_key, (2,), minval=-1)  # A straight run too.
        policy = following(jnp.where(is_curious, plan, aimless)[:, None])
        actor, _, steps = plrjax.rollout(play_key, GRID, policy, actor, HORIZON)
        moves = steps.observation[:, 0], steps.action[:, 0], steps.next_observation[:, 0]
        return (jax.lax.map(lambda member: fit(member, *moves), ensemble), actor), moves[2]

    member_key, start_key, key = jax.random.split(key, 3)
    ensemble = jax.vmap(new_member)(jax.random.split(member_key, NUM_MEMBERS))
    actor = plrjax.start(start_key, GRID, following(None), {"sigma": jnp.array([GRID.sigma])})
    _, positions = jax.lax.scan(one_round, (ensemble, actor), jax.random.split(key, NUM_ROUNDS))
    squares = (positions.reshape(-1, 2) // 2).astype(int).clip(0, SIZE // 2 - 1)
    return jnp.zeros((SIZE // 2, SIZE // 2)).at[*squares.T].set(1).mean()


for name, is_curious in (("random directions", False), ("disagreement", True)):
    shares = jnp.array([explore(jax.random.key(seed), is_curious) for seed in range(4)])
    print(f"{name}: visited {shares.mean():.0%} of the grid")
