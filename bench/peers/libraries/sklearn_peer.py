"""ALP-GMM as it is usually written: NumPy and scikit-learn, one episode at a time."""

import itertools
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

warnings.simplefilter("ignore", ConvergenceWarning)


def fit_all(rows, teacher, seed=None):
    sizes = range(teacher.min_components, teacher.max_components + 1)
    return [GaussianMixture(size, random_state=seed).fit(rows) for size in sizes]


def refit(rows, teacher, seed=None):
    mixtures = fit_all(rows, teacher, seed)
    return min(mixtures, key=lambda mixture: getattr(mixture, teacher.criterion)(rows))


def teach(cube, teacher, num_episodes, seed):
    """The share of the cube that is mastered, under the options of ``teacher``."""
    rng, size = np.random.default_rng(seed), cube.num_dims + cube.num_irrelevant
    rows, returns = np.zeros((num_episodes, size + 1)), np.zeros(num_episodes)
    competence, means = np.zeros((cube.num_cells,) * cube.num_dims), None
    for i in range(num_episodes):
        if i and i % teacher.fit_rate == 0:
            mixture = refit(rows[i - teacher.fit_rate : i], teacher, seed + i)
            means, roots = mixture.means_, np.linalg.cholesky(mixture.covariances_)
            ends = np.cumsum(means[:, -1] if means[:, -1].any() else np.ones(len(means)))
        if means is None or rng.random() < teacher.uniform_prob:
            task = rng.random(size)
        else:
            k = ends.searchsorted(rng.random() * ends[-1])
            task = (means[k] + roots[k] @ rng.standard_normal(size + 1))[:size].clip(0, 1)
        rows[i, :size], returns[i] = task, play(competence, task[: cube.num_dims])
        if i:
            first = max(i - teacher.history_size, 0)
            nearest = first + ((rows[first:i, :size] - task) ** 2).sum(axis=1).argmin()
            rows[i, size] = abs(returns[i] - returns[nearest])
    return np.mean(competence > 75)


def play(competence, point):
    cell = tuple(min(int(x * len(competence)), len(competence) - 1) for x in point)
    before = set(itertools.product(*((c, max(c - 1, 0)) for c in cell))) - {cell}
    if not before or any(competence[other] >= 75 for other in before):
        competence[cell] = min(competence[cell] + 1, 100)
    return competence[cell] / 100
