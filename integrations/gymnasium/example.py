"""Six episodes as one grid, each captioned with its return, with no display."""

import gymnasium

import safelog
from safelog.adapters.gymnasium import play


def select_action(observation):
    return 2 * int(observation[1] >= 0)


episodes = play(gymnasium.make("MountainCar-v0"), select_action)
print(episodes.returns, safelog.video.write("runs/gymnasium/grid.gif", episodes))
