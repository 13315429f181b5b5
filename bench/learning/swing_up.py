"""The teachers on Playground's CartpoleSwingup, over two partly impossible boxes of physics.

Uniform and fixed physics are each tuned over four learners. A teacher takes Uniform's best, and is
tuned over two values of one option of its own.
"""

import functools
import itertools

import plrjax
from bench.learning import trials
from bench.learning.training import TUNING_SEEDS, train
from plrjax.agents import PPO, ActorCritic
from plrjax.training import Trainer

ENV_STEPS, MAX_STEPS, FRESH_SEEDS = 2_000_000, 125, range(5, 10)
BOXES = {
    name: plrjax.Box(
        {
            "gain_scale": (0.05, 2.0),
            "cart.mass_scale": (0.3, cart),
            "pole_1.mass_scale": (0.3, pole),
        }
    )
    for name, cart, pole in (("wide", 6.0, 10.0), ("very-wide", 24.0, 40.0))
}
NOMINAL = dict.fromkeys(BOXES["wide"].bounds, 1.0)
ADR_STEPS = {"gain_scale": 0.2, "cart.mass_scale": 0.6, "pole_1.mass_scale": 1.0}
LEARNERS = list(itertools.product((0.001, 0.003), (0.0, 0.01)))  # Rates and entropy bonuses.
OPTIONS = {"adr": (0.25, 0.4), "doraemon": (0.25, 0.4), "alp-gmm": (0.2, 0.5)}


def curriculum(method, box, option=None):
    scaled = {"return_range": (0.0, float(MAX_STEPS))}
    if method == "adr":
        shares = {name: ADR_STEPS[name] / (high - low) for name, (low, high) in box.bounds.items()}
        thresholds = {"low_threshold": option / 2, "high_threshold": option}
        return plrjax.ADR(box, NOMINAL, step_size=shares, **thresholds, **scaled)
    if method == "doraemon":
        return plrjax.DORAEMON(box, NOMINAL, success_return=option, max_kl=0.2, **scaled)
    if method == "alp-gmm":
        return plrjax.ALPGMM(box, uniform_prob=option, **scaled)
    fixed = plrjax.Box({name: (x, x) for name, x in NOMINAL.items()})
    return plrjax.Uniform(fixed if method == "fixed" else box)


def is_up(step):
    """Within 18 degrees of upright, and slower than 2 rad/s."""
    return (step.observation[1] > 0.95) & (abs(step.observation[4]) < 2)


@functools.cache
def environment():
    timing = {"ctrl_dt": 0.04, "sim_dt": 0.02}  # So an episode lasts 5 s.
    env = plrjax.envs.from_playground("CartpoleSwingup", max_steps=MAX_STEPS, config=timing)
    return plrjax.envs.Transformed(env, success=is_up)


def run(box, method, setting, seed):
    env, (rate, entropy, *option) = environment(), setting
    agent = PPO(
        ActorCritic(env.action_space),
        learning_rate=rate,
        entropy_coef=entropy,
        num_minibatches=8,
        normalize_observations=True,
        scale_rewards=True,
    )
    # With a pool, no method's episodes are cut short, as Uniform's never are.
    sizes = {"num_actors": 128, "num_steps": 50, "pool_size": 128}
    trainer = Trainer(env, curriculum(method, box, *option), agent, **sizes)
    return train(trainer, box, seed, ENV_STEPS, num_levels=1024)


def compare(name):
    folder, on_box = f"suites-swing-up-{name}", functools.partial(run, BOXES[name])
    tuned = functools.partial(trials.tuned, folder, on_box, seeds=TUNING_SEEDS)
    best = {method: tuned(method, LEARNERS) for method in ("uniform", "fixed")}
    for method, values in OPTIONS.items():
        best[method] = tuned(method, [(*best["uniform"], x) for x in values])
    trials.compare(folder, on_box, best, {"Return": lambda x: x["return"]}, FRESH_SEEDS)


if __name__ == "__main__":
    for name in BOXES:
        compare(name)
