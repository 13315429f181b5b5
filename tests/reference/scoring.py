import numpy as np
import scipy.special
import scipy.stats


def advantages(reward, value, next_value, terminated, truncated, gamma, gae_lambda):
    """TD errors, and GAE as the sum that defines it."""
    error = reward + gamma * next_value * (1 - terminated) - value
    advantage = np.zeros_like(error)
    for start, actor in np.ndindex(error.shape):
        for t in range(start, len(error)):
            advantage[start, actor] += (gamma * gae_lambda) ** (t - start) * error[t, actor]
            if terminated[t, actor] or truncated[t, actor]:
                break
    return error, advantage


def signal(name, trajectory):
    p = scipy.special.softmax(trajectory.logits, axis=-1)
    ordered = np.sort(p, axis=-1)
    return {
        "value_l1": np.abs(trajectory.advantage),
        "gae": trajectory.advantage,
        "positive_value_loss": np.maximum(trajectory.advantage, 0),
        "one_step_td_error": np.abs(trajectory.td_error),
        "policy_entropy": scipy.stats.entropy(p, axis=-1) / np.log(p.shape[-1]),
        "least_confidence": 1 - ordered[..., -1],
        "min_margin": 1 - (ordered[..., -1] - ordered[..., -2]),
        "given": trajectory.score,
    }[name]
