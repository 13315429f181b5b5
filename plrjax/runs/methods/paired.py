"""The entry of PAIRED, on mazes."""

import dataclasses
from typing import Any

from plrjax._core.errors import refusing
from plrjax.agents import PPO, MazeTeacherNetwork
from plrjax.envs.maze import MazeDesigner
from plrjax.runs.methods.base import Method, Setup, option
from plrjax.training import PAIRED


@dataclasses.dataclass(frozen=True, kw_only=True)
class PAIREDOptions:
    """The options of ``plrjax.training.PAIRED`` and its teacher. Both students are ``agent``."""

    num_episodes: int = option(4, "actors of each student that play the same maze")
    learning_rate: float = option(0.04, "the teacher's, at the start; it falls linearly to 0")
    entropy_coef: float = option(0.01, "weight of the teacher's entropy bonus")
    hidden_size: int = option(8, "width of the teacher's network")
    noise_size: int = option(8, "random numbers that the teacher is shown for each maze")


def _build(setup: Setup, options: PAIREDOptions) -> PAIRED:
    sizes: Any = [getattr(setup.endless, name, None) for name in ("height", "width", "num_walls")]
    if None in sizes:
        raise ValueError("paired builds mazes, so it needs a space like that of the preset maze")
    student = setup.make("agent")
    with refusing("paired: "):
        teacher = PPO(
            MazeTeacherNetwork(options.hidden_size),  # type: ignore[arg-type]
            learning_rate=options.learning_rate,
            entropy_coef=options.entropy_coef,
            gamma=1.0,  # Its only reward comes on its last step.
            gae_lambda=1.0,
            num_epochs=1,
            num_minibatches=1,
        )
        designer = MazeDesigner(*sizes, options.noise_size)  # type: ignore[call-arg]
        parts = setup.env, designer, student, teacher, setup.num_actors, setup.num_steps
        return PAIRED(*parts, num_episodes=options.num_episodes, mesh=setup.mesh)


METHOD = Method(_build, {"paired": PAIREDOptions})
