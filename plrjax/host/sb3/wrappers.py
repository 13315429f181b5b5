"""The ``VecEnv``s and wrappers that the adapter understands."""

from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from plrjax.envs.adapters.wrapping import layers

_BASES = vec_env.DummyVecEnv, vec_env.SubprocVecEnv
_KEEP_REWARDS = (
    vec_env.VecCheckNan,
    vec_env.VecExtractDictObs,
    vec_env.VecFrameStack,
    vec_env.VecMonitor,
    vec_env.VecTransposeImage,
    vec_env.VecVideoRecorder,
)


def unknown(wrappers: list[VecEnv]) -> list[str]:
    """Names the wrappers whose effect on rewards is unknown. One ``VecNormalize`` is known."""
    kinds = [type(x) for x in wrappers if type(x) not in _KEEP_REWARDS]
    if VecNormalize in kinds:
        kinds.remove(VecNormalize)
    return [kind.__name__ for kind in kinds]


def check_within(venv: VecEnv) -> None:
    """Refuses a ``VecEnv`` that might hide the environments' own rewards and endings."""
    *wrappers, base = layers(venv, "venv", VecEnvWrapper)
    if not isinstance(base, _BASES):
        raise TypeError(
            f"venv must be built on a DummyVecEnv or a SubprocVecEnv, got a {type(base).__name__}"
        )
    if names := unknown(wrappers):
        known = ", ".join(kind.__name__ for kind in _KEEP_REWARDS)
        raise TypeError(
            f"CurriculumVecEnv cannot tell what {' or '.join(names)} does to rewards and endings; "
            f"put that around the CurriculumVecEnv. Within it may be {known} and one VecNormalize"
        )
