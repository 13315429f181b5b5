"""TaskSampler with no agent: it learns to draw the tasks that are won about half of the time."""

import jax

import plrjax

win_rate = jax.numpy.linspace(0, 1, 101)
sampler = plrjax.TaskSampler(num_tasks=101, strategy="learnability", temperature=0.5)


def step(state, key):
    draw_key, play_key = jax.random.split(key)
    state, tasks = sampler.sample(draw_key, state, 16)
    wins = jax.random.bernoulli(play_key, win_rate[tasks], (8, 16)).sum(axis=0)
    return sampler.update_outcomes(state, tasks, wins, trials=8), win_rate[tasks]


state, drawn = jax.lax.scan(step, sampler.init(), jax.random.split(jax.random.key(0), 300))
print(f"Late draws with a win rate from 0.4 to 0.6: {(abs(drawn[-50:] - 0.5) < 0.105).mean():.0%}")
