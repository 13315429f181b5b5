"""A partly observed grid maze: the usual test of open-ended curricula."""

from plrjax.envs.maze.designer import MazeDesigner
from plrjax.envs.maze.env import Maze, MazeObservation, MazeState
from plrjax.envs.maze.families import held_out
from plrjax.envs.maze.image import render
from plrjax.envs.maze.level import MazeLevel, concatenate, features, is_solvable, shortest_path
from plrjax.envs.maze.space import RandomMazes
from plrjax.envs.maze.text import from_text, to_text

__all__ = [
    "Maze",
    "MazeDesigner",
    "MazeLevel",
    "MazeObservation",
    "MazeState",
    "RandomMazes",
    "concatenate",
    "features",
    "from_text",
    "held_out",
    "is_solvable",
    "render",
    "shortest_path",
    "to_text",
]
