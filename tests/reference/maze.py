import collections

import numpy as np

MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


def cell(level, row, column):
    height, width = level.walls.shape
    if not (0 <= row < height and 0 <= column < width) or level.walls[row, column]:
        return 1
    return 2 * ((row, column) == tuple(level.goal))


def view(level, agent, heading):
    ahead, right = np.array(MOVES[heading]), np.array(MOVES[(heading + 1) % 4])
    return [
        [cell(level, *(agent + i * ahead + j * right)) for j in range(-2, 3)]
        for i in range(4, -1, -1)
    ]


def move(level, agent, heading, action):
    """The new position and heading, and whether the goal was reached."""
    if action < 2:
        return agent, (heading + (1 if action else -1)) % 4, False
    ahead = agent[0] + MOVES[heading][0], agent[1] + MOVES[heading][1]
    met = cell(level, *ahead)
    return ahead if met == 0 else agent, heading, met == 2


def shortest(level, count_turns=False):
    """The fewest moves, or actions, to the goal; -1 if there is no way."""
    start = tuple(level.agent.tolist()), int(level.heading)
    queue, seen = collections.deque([(start, 0)]), {start}
    while queue:
        (agent, heading), cost = queue.popleft()
        options = [(heading, a) for a in range(3)] if count_turns else [(h, 2) for h in range(4)]
        for option in options:
            *state, solved = move(level, agent, *option)
            if solved:
                return cost + 1
            if tuple(state) not in seen:
                seen.add(tuple(state))
                queue.append((tuple(state), cost + 1))
    return -1
