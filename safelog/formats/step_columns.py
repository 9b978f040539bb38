"""The columns in which hosts keep their step, in order of preference."""

RLKIT = ("expl/num steps total", "exploration/num steps total")
STABLE_BASELINES = ("time/total_timesteps",)
OTHERS = (
    "TotalEnvInteracts",  # Spinning Up.
    "timesteps_total",  # Ray, and so are the next two.
    "num_env_steps_sampled_lifetime",
    "training_iteration",
    "timesteps",
    "time steps",
    "global_step",
    "step",  # DreamerV3, Lightning, and downloads from TensorBoard.
)
BASELINES = ("total_timesteps", "misc/total_timesteps", "total/steps", "steps", "TimestepsSoFar")
