"""Times Robust PLR on the ``maze`` preset beside the same PPO driven by jaxued's parts.

Both start with a full buffer and an untrained agent, and the unit is one gradient update. The
peer's loop is tried in two forms, and the faster counts.
"""

import jax
import jax.numpy as jnp
import numpy as np

import plrjax
from bench import jaxued_peer as peer
from bench import timing
from plrjax import runs
from plrjax.runs.experiment import Experiment

CONFIG = runs.preset("maze").replace(
    curriculum="robust-plr",
    pool_size=0,
    plr={"score": "max_mc", "temperature": 0.3, "min_fill": 1.0},
)
NUM_ACTORS, NUM_STEPS = CONFIG.num_actors, CONFIG.num_steps
KEYS = timing.key_stream()


def select(flag, on_true, on_false):
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), on_true, on_false)


class Peer:
    """Robust PLR from jaxued's maze, generator, scores, sampler and coin."""

    def __init__(self, agent):
        self.agent, self.sampler = agent, peer.sampler(CONFIG.plr.capacity)
        self.env = peer.AutoReplayWrapper(peer.Maze())
        self.generate = peer.make_level_generator(13, 13, CONFIG.maze.num_walls)

    def start(self, state):
        buffer = state.curriculum.buffer
        extras = {"levels_extra": {"max_return": jnp.maximum(buffer.best_return, 0)}}
        return state.agent, peer.their_state(buffer) | extras

    def play(self, key, params, levels):
        policy = self.agent.policy(params)

        def step(carry, key):
            memory, observation, state = carry
            seen = peer.our_observation(observation)
            memory, decision = policy.act(key, memory, seen)
            observation, state, reward, done, _ = jax.vmap(self.env.step, (None, 0, 0))(
                key, state, decision.action
            )
            memory = jnp.where(done[:, None], 0, memory)
            return (memory, observation, state), (seen, decision, reward, done)

        memory = jnp.zeros((NUM_ACTORS, len(policy.initial_memory)))
        first = memory, *jax.vmap(self.env.reset_to_level, (None, 0))(key, levels)
        last, (seen, decision, reward, done) = jax.lax.scan(
            step, first, jax.random.split(key, NUM_STEPS)
        )
        final = policy.act(key, last[0], peer.our_observation(last[1]))[1].value
        next_value = jnp.concatenate([decision.value[1:], final[None]])
        trajectory = plrjax.Trajectory(reward, done, done & False, decision.value, next_value)
        steps = plrjax.Steps(seen, decision.action, decision.log_prob, None, None, {}, memory)
        return trajectory, steps

    def scores(self, trajectory, earlier_best):
        best = jnp.maximum(
            earlier_best, peer.compute_max_returns(trajectory.done, trajectory.reward)
        )
        # Its default drops a level with no finished episode, which would drain the buffer here.
        return peer.max_mc(trajectory.done, trajectory.value, best, 0.0), {"max_return": best}

    def new_levels(self, key):
        return jax.vmap(self.generate)(jax.random.split(key, NUM_ACTORS))

    def offer(self, sampler, levels, trajectory):
        return self.sampler.insert_batch(sampler, levels, *self.scores(trajectory, 0.0))[0]

    def learn(self, key, agent, sampler, slots, trajectory, steps):
        best = sampler["levels_extra"]["max_return"][slots]
        sampler = self.sampler.update(sampler, slots, *self.scores(trajectory, best))
        return self.agent.update(key, agent, trajectory, steps)[0], sampler

    def branching(self, key, state):
        """A ``cond`` on the coin, as in jaxued's example. Under vmap both branches run."""
        (agent, sampler), (coin, draw, play, learn) = state, jax.random.split(key, 4)

        def replay():
            drawn, (slots, levels) = self.sampler.sample_replay_levels(sampler, draw, NUM_ACTORS)
            return self.learn(learn, agent, drawn, slots, *self.play(play, agent.params, levels))

        def scout():
            levels = self.new_levels(draw)
            return agent, self.offer(sampler, levels, self.play(play, agent.params, levels)[0])

        replays = self.sampler.sample_replay_decision(sampler, coin)
        return jax.lax.cond(replays, replay, scout), replays

    def shared(self, key, state):
        """One rollout, on the levels that the coin picks, which saves the other under vmap."""
        (agent, sampler), (coin, draw, play, learn) = state, jax.random.split(key, 4)
        replays = self.sampler.sample_replay_decision(sampler, coin)
        drawn, (slots, old) = self.sampler.sample_replay_levels(sampler, draw, NUM_ACTORS)
        new = self.new_levels(draw)
        trajectory, steps = self.play(play, agent.params, select(replays, old, new))
        state = jax.lax.cond(
            replays,
            lambda: self.learn(learn, agent, drawn, slots, trajectory, steps),
            lambda: (agent, self.offer(sampler, new, trajectory)),
        )
        return state, replays


def loop(step, state, seeds, length):
    """``step(key, state)`` for that many seeds. One seed is not vmapped, so its conds are real."""
    if seeds == 1:
        return timing.Loop(
            lambda s, k: step(k, s), state, lambda: jax.random.split(next(KEYS), length)
        )
    states = jax.tree.map(lambda x: jnp.stack([x] * seeds), state)
    return timing.Loop(
        lambda s, k: jax.vmap(step)(k, s),
        states,
        lambda: jax.random.split(next(KEYS), (length, seeds)),
    )


def bookkeeping(trainer, state):
    """The curriculum's part of a step, drawing new mazes included, on a recorded rollout."""
    curriculum, policy = trainer.curriculum, trainer.agent.policy(state.agent.params)
    recorded = plrjax.rollout(next(KEYS), trainer.env, policy, state.actors, NUM_STEPS)[1]

    def play(key, levels):
        shift = levels.agent[0, 0]  # So that nothing can be computed once for all steps.
        rolled = jax.tree.map(lambda x: jnp.roll(x, shift, axis=1), recorded)
        return rolled.replace(value=rolled.value + 0.1 * jax.random.normal(key, (NUM_ACTORS,)))

    def step(key, state):
        scout_key, draw_key, play_key = jax.random.split(key, 3)
        state = curriculum.scout(scout_key, state, play)
        state, drawn = curriculum.sample(draw_key, state, NUM_ACTORS)
        state = curriculum.update(state, drawn, play(play_key, drawn.levels))
        return state, curriculum.metrics(state)

    return step


def compare(trainer, state, seeds):
    other, length = Peer(trainer.agent), 20 if seeds == 1 else 4  # Whole cycles of our scouting.
    ours = loop(trainer.step, state, seeds, length)
    own_part = loop(bookkeeping(trainer, state), state.curriculum, seeds, 40)
    forms = [
        loop(step, other.start(state), seeds, length) for step in (other.branching, other.shared)
    ]

    def per_update(form):
        """The coin's luck is taken out where every step costs the same."""
        return lambda: form() / (other.sampler.replay_prob if seeds > 1 else np.mean(form.outputs))

    mine, books, *theirs = timing.medians([ours, own_part, *map(per_update, forms)], rounds=3)
    ratio = min(theirs) / mine
    timing.row(
        str(seeds),
        *map(timing.milliseconds, (*theirs, mine)),
        f"{ratio:.1f}x",
        timing.verdict(ratio, 2) if seeds == 8 else "",
        f"{books / mine:.1%} (limit 3%, {'met' if books / mine < 0.03 else 'MISSED'})",
    )


def main():
    trainer = Experiment(CONFIG).trainer({}, tasks=None)
    state, _ = jax.jit(lambda key: trainer.step(key, trainer.init(key)))(next(KEYS))
    assert state.curriculum.buffer.size == CONFIG.plr.capacity
    columns = "jaxued, branching", "jaxued, one rollout", "plrjax", "Speed-up", "Target"
    timing.heading("Seeds", *columns, "Bookkeeping")
    for seeds in (1, 8):
        compare(trainer, state, seeds)


if __name__ == "__main__":
    print(timing.machine())
    main()
