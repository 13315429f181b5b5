"""Prioritized fictitious self-play on Kuhn poker, in one jit. It needs `pip install pgx`.

In a game, the level is the opponent. The learner keeps snapshots of its parameters, and a
TaskSampler draws snapshot i in proportion to (1 - p_i) ** k, where p_i says how well the learner
last did against it, from 0 to 1. A tenth of the draws go by staleness, which keeps p up to date.
Plain self-play always meets the newest parameters.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import optax
import pgx

import plrjax

NUM_SNAPSHOTS, UPDATES_PER_SNAPSHOT, NUM_OPPONENTS, NUM_HANDS = 100, 20, 4, 128
game = pgx.make("kuhn_poker")


def play(key, logits, opponent):
    """Plays one hand as player 0. Returns the chips won, and the log-probability of its moves.

    A policy is [3, 4] logits of betting. The rows are the cards, and the columns are: opening,
    after a pass, after a bet, and after a pass and a bet.
    """
    deal_key, *keys = jax.random.split(key, 4)
    state, chips, log_prob = game.init(deal_key), 0.0, 0.0
    for turn, key in enumerate(keys):
        card, faces_bet = state.observation[:3].argmax(), state.observation[6]
        is_own = state.current_player == 0
        logit = jnp.where(is_own, logits, opponent)[card, turn + faces_bet]
        bets = jax.random.bernoulli(key, jax.nn.sigmoid(logit))
        chosen = jax.nn.log_sigmoid(jnp.where(bets, logit, -logit))
        log_prob += jnp.where(is_own & ~state.terminated, chosen, 0)
        state = game.step(state, jnp.where(bets, 0, 1))
        chips += state.rewards[0]
    return chips, log_prob


def train(key, learning_rate=0.3, entropy_coef=0.15, k=2.0, from_snapshots=True):
    """Returns [NUM_SNAPSHOTS, 3, 4] the snapshots, of which the last is the final policy."""
    optimizer = optax.adam(learning_rate)
    sampler = plrjax.TaskSampler(
        NUM_SNAPSHOTS,
        score_transform="power",
        temperature=1 / k,
        replay_schedule="fixed",  # While a snapshot has no score, it gets half of the draws.
        rho=0.0,
    )

    def loss(logits, key, opponents):
        keys = jax.random.split(key, (NUM_OPPONENTS, NUM_HANDS))
        hands = jax.vmap(jax.vmap(play, (0, None, None)), (0, None, 0))
        chips, log_prob = hands(keys, logits, opponents)
        gain = jax.lax.stop_gradient(chips - entropy_coef * log_prob)
        return -((gain - gain.mean()) * log_prob).mean(), chips.mean(axis=1)

    def update(carry, inputs):
        (logits, opt_state, snapshots, state), (key, step) = carry, inputs
        draw_key, play_key = jax.random.split(key)
        newest = step // UPDATES_PER_SNAPSHOT
        snapshots = snapshots.at[newest].set(logits)  # It stays as it is once the next one begins.
        unborn = jnp.arange(NUM_SNAPSHOTS) > newest
        state, drawn = sampler.sample(draw_key, state, NUM_OPPONENTS, exclude=unborn)
        drawn = jnp.where(from_snapshots, drawn, newest)
        gradient, chips = jax.grad(loss, has_aux=True)(logits, play_key, snapshots[drawn])
        state = sampler.update_scores(state, drawn, 0.5 - chips / 4)  # A hand wins -2 to 2 chips.
        change, opt_state = optimizer.update(gradient, opt_state)
        return (logits + change, opt_state, snapshots, state), None

    logits, steps = jnp.zeros((3, 4)), jnp.arange(NUM_SNAPSHOTS * UPDATES_PER_SNAPSHOT)
    first = logits, optimizer.init(logits), jnp.zeros((NUM_SNAPSHOTS, 3, 4)), sampler.init()
    return jax.lax.scan(update, first, (jax.random.split(key, len(steps)), steps))[0][2]


def expected_chips(first, second):
    """Returns what the player who opens wins in a hand, from [3, 4] chances of betting."""
    opens, calls, bets_on_pass, calls_bet = first[:, :1], first[:, 3:], second[:, 1], second[:, 2]
    showdown = jnp.sign(jnp.arange(3)[:, None] - jnp.arange(3))
    after_bet = calls_bet * 2 * showdown + (1 - calls_bet)
    after_pass = bets_on_pass * (calls * 2 * showdown - (1 - calls)) + (1 - bets_on_pass) * showdown
    return (opens * after_bet + (1 - opens) * after_pass).mean(where=showdown != 0)


def exploitability(policies):
    """Returns the best reply's chips a hand, against one of [n] policies drawn for each hand."""

    def won(reply):
        by_seat = jax.vmap(lambda x: expected_chips(reply, x) - expected_chips(x, reply))
        return by_seat(jax.nn.sigmoid(policies)).mean() / 2

    pure = jnp.array(list(itertools.product((0.0, 1.0), repeat=12))).reshape(-1, 3, 4)
    return jax.vmap(won)(pure).max()


if __name__ == "__main__":
    seeds, measure = jax.random.split(jax.random.key(0), 4), jax.jit(jax.vmap(exploitability))
    for name, from_snapshots in (("Plain self-play", False), ("Prioritized", True)):
        method = functools.partial(train, from_snapshots=from_snapshots)
        snapshots = jax.jit(jax.vmap(method))(seeds)
        last, mixed = measure(snapshots[:, -1:]).mean(), measure(snapshots).mean()
        print(f"{name}: a best reply wins {last:.3f} from the last policy, {mixed:.3f} from all")
