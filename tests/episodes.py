"""Steps of a vector environment, with reference results for the tracker and the recorder."""

import numpy as np


def generate_steps(seed, step_count, keys=("return",), environment_count=7):
    """Return `(rewards by key, dones)` for each step."""
    rng = np.random.default_rng(seed)

    def generate_rewards():
        return {key: rng.normal(3, 100, environment_count).astype("f4") for key in keys}

    return [(generate_rewards(), rng.random(environment_count) < 0.1) for _ in range(step_count)]


def compute_episode_statistics(steps):
    """Return what `EpisodeTracker({"return": REDUCERS})` must give, by a plain Python loop."""
    running = [{} for _ in steps[0][1]]
    episodes = []
    for rewards, dones in steps:
        for index, totals in enumerate(running):
            for key, row in {**rewards, "length": np.ones(len(dones))}.items():
                totals[key] = totals.get(key, 0) + float(row[index])
            if dones[index]:
                episodes.append(totals.copy())
                totals.clear()
    columns = {key: np.array([episode[key] for episode in episodes]) for key in episodes[0]}
    returns = columns.pop("return")
    expected = {key: column.mean() for key, column in columns.items()}
    for reducer in ("mean", "sum", "min", "max", "std"):
        expected[f"return/{reducer}"] = getattr(returns, reducer)()
    count = len(episodes)
    return {**expected, "return/last": returns[-1], "return/count": count, "episodes": count}


class VideoCollector:
    """A logger that keeps each video's step, and the first pixel value of each frame."""

    def __init__(self):
        self.videos = []

    def log_video(self, key, episodes, step, **options):
        clips = [[int(frame[0, 0, 0]) for frame in clip] for clip in episodes]
        self.videos.append((step, clips))
