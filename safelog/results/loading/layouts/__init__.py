"""One module for each host's directory layout.

Each has `find_runs(directory)`, which returns the directory's runs if it has that layout.
"""

from safelog.results.loading.layouts import (
    benchmarl,
    cleanrl,
    default,
    dreamer,
    harl,
    lightning,
    on_policy,
    pymarl,
    ray,
    rlkit,
    sb3,
    spinning_up,
    wandb_runs,
)

LAYOUTS = (
    wandb_runs,
    benchmarl,
    ray,
    harl,
    on_policy,
    spinning_up,
    dreamer,
    lightning,
    rlkit,
    sb3,
    cleanrl,
    pymarl,
    default,
)
"""These are tried in order, and the first that finds a run is used for the directory."""
