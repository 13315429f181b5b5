"""Compares ALP-GMM's fits with scikit-learn's, times both, and times a step of many actors."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

from bench import timing
from bench.learning.hypercube import NUM_EPISODES, teach
from bench.peers.libraries import sklearn_peer as peer
from plrjax import ADR, ALPGMM, Box, Trajectory
from plrjax.curricula.teachers.gmm import em
from plrjax.curricula.teachers.gmm.family import Family
from plrjax.envs import Hypercube

KEYS, FAMILY = timing.key_stream(), Family(2, 10)
CUBES = {"2 dimensions": Hypercube(), "12 dimensions": Hypercube(num_irrelevant=10)}
TEACHER = ALPGMM(Hypercube().space)


@functools.partial(jax.jit, static_argnames="criterion")
def refit(key, rows, criterion="aic"):
    fits = em.fit(key, FAMILY, rows.T, jnp.ones(len(rows), bool))
    return fits.log_likelihood, em.choose(FAMILY, fits, criterion, *rows.shape)


@functools.cache
def real_rows(cube):
    """The rows of all 80 fits of a run."""
    teacher, carry, found = ALPGMM(cube.space), None, []
    for _ in range(NUM_EPISODES // teacher.fit_rate):
        carry = teach(cube, teacher, 1, teacher.fit_rate, next(KEYS), carry)
        points, alp, _ = teacher.progress(carry[1])
        found.append(np.column_stack([points, alp]).astype(float))
    return found


def separate_rows(rng, count):
    """Clusters in three dimensions, at least 15 standard deviations apart."""
    centres = 0.2 + 0.3 * rng.permutation(list(np.ndindex(3, 3, 3)))[:count]
    spreads = rng.uniform(0.005, 0.02, (count, 3))
    labels = np.arange(250) % count
    return centres[labels] + spreads[labels] * rng.normal(size=(250, 3))


def agreement():
    rng, counts = np.random.default_rng(0), np.arange(90) % 9 + 2
    sets = {f"hypercube, {name}": real_rows(cube) for name, cube in CUBES.items()}
    sets["separate clusters"] = [separate_rows(rng, count) for count in counts]
    columns = "Log-likelihood a row: scikit-learn", "plrjax minus that", "Same size by BIC"
    timing.heading("Rows", *columns, "By AIC", "By AIC, scikit-learn with another seed")
    for name, datasets in sets.items():
        theirs, gaps, same = [], [], []
        for i, rows in enumerate(datasets):
            mixtures, key = peer.fit_all(rows, TEACHER, i), next(KEYS)
            theirs.append(np.mean([mixture.score(rows) for mixture in mixtures]))
            gaps.append(refit(key, rows)[0].mean() - theirs[-1])
            bic, aic = (
                2 + np.argmin([getattr(m, c)(rows) for m in mixtures]) for c in ("bic", "aic")
            )
            sizes = [(refit(key, rows, c)[1].weights > 0).sum() for c in ("bic", "aic")]
            sizes.append(peer.refit(rows, TEACHER, 1000 + i).n_components)
            same.append(np.equal(sizes, [bic, aic, aic]))
        gap = f"{np.mean(gaps):+.3f} ± {np.std(gaps, ddof=1) / len(gaps) ** 0.5:.3f}"
        tallies = (f"{n} of {len(same)}" for n in np.sum(same, axis=0))
        timing.row(name, f"{np.mean(theirs):.2f}", gap, *tallies)


def on_threads(num_threads, function, *arguments):
    with threadpool_limits(num_threads):
        return timing.timed(function, *arguments)[0]


def result(name, theirs, ours, target, compile_time):
    times, ratio = map(timing.milliseconds, (theirs, ours)), theirs / ours
    verdict = timing.verdict(ratio, target) if target else ""
    timing.row(name, *times, f"{ratio:.0f}x", verdict, f"{compile_time:.1f} s")


def time_refit(name, cube, target):
    """Gives the number of threads that suits scikit-learn."""
    datasets, threads = real_rows(cube)[::8], (1, os.cpu_count())
    keys, on_device = [next(KEYS) for _ in datasets], jax.device_put(datasets)
    jax.clear_caches()
    compile_time, compiled = timing.timed(lambda: refit.lower(keys[0], on_device[0]).compile())

    def ours():
        return sum(timing.timed(compiled, *both)[0] for both in zip(keys, on_device, strict=True))

    def theirs(n):
        return lambda: sum(on_threads(n, peer.refit, rows, TEACHER) for rows in datasets)

    mine, *peers = np.divide(timing.medians([ours, *map(theirs, threads)], 3), len(datasets))
    result(f"Refit, {name}", min(peers), mine, target, compile_time)
    return threads[np.argmin(peers)]


def speed():
    timing.heading("Work", "scikit-learn", "plrjax", "Speed-up", "Target", "Compile")
    threads, _ = (
        time_refit(*item, target) for item, target in zip(CUBES.items(), (10, 0), strict=True)
    )
    cube, seeds, shares = Hypercube(), iter(range(99)), ([], [])
    jax.clear_caches()
    compile_time, compiled = timing.timed(
        lambda: teach.lower(cube, TEACHER, 1, NUM_EPISODES, next(KEYS)).compile()
    )

    def ours():
        seconds, (competence, _) = timing.timed(compiled, TEACHER, next(KEYS))
        shares[1].append(float(cube.mastered(competence)))
        return seconds

    def their_run():
        shares[0].append(peer.teach(cube, TEACHER, NUM_EPISODES, next(seeds)))

    times = timing.medians([lambda: on_threads(threads, their_run), ours], rounds=3)
    result(f"{NUM_EPISODES:,} episodes", *times, 20, compile_time)
    print("\nMastered in those runs, theirs and ours:", *np.round(shares, 2))


def many_actors():
    box, lengths = Box({f"x{i}": (0.0, 1.0) for i in range(8)}), (1, 128)
    timing.heading("A step of 4,096 actors, 8 dimensions", "Bare returns", "Rollout of 128")
    for teacher in (ALPGMM(box), ADR(box, return_range=(0, 1))):

        def step(state, inputs, teacher=teacher):
            key, reward, done = inputs
            state, drawn = teacher.sample(key, state, 4096)
            return teacher.update(state, drawn, Trajectory(reward, done, done & False)), None

        def inputs(length):
            reward = jax.random.uniform(next(KEYS), (20, length, 4096))
            return jax.random.split(next(KEYS), 20), reward, (reward < 0.02) | (length == 1)

        state = teacher.init(next(KEYS), 4096)
        loops = [timing.Loop(step, state, functools.partial(inputs, n)) for n in lengths]
        timing.row(type(teacher).__name__, *map(timing.milliseconds, timing.medians(loops, 5)))


if __name__ == "__main__":
    print(f"{timing.machine()}, scikit-learn {sklearn.__version__}")
    with threadpool_limits(1):
        agreement()
    speed()
    many_actors()
