"""The entry of PAIRED, on mazes."""

from typing import Any

from plrjax import training
from plrjax._core.errors import refusing
from plrjax.agents import PPO, MazeTeacherNetwork
from plrjax.envs.maze import MazeDesigner
from plrjax.runs.methods.base import Setup, entry
from plrjax.runs.methods.fields import Options


class PAIREDOptions(Options, section="paired", of=[MazeTeacherNetwork], without=["name"]):
    """The options of the curriculum paired and its teacher. Both students are ``agent``.

    Attributes:
        num_episodes: How many times each of the two students plays each maze.
        learning_rate: The teacher's first learning rate, which falls to 0.
        entropy_coef: The weight of the teacher's entropy bonus.
        noise_size: The random numbers that the teacher is shown for each maze.
    """

    num_episodes: int = 4
    learning_rate: float = 0.04
    entropy_coef: float = 0.01
    noise_size: int = 8


def _build(setup: Setup, options: PAIREDOptions) -> training.PAIRED:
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
        return training.PAIRED(*parts, num_episodes=options.num_episodes, mesh=setup.mesh)


PAIRED = entry(_build, PAIREDOptions)
