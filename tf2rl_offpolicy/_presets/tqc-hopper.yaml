description: The RL Zoo's settings for Hopper, which drop more quantiles.
algos: [tqc]
envs: [Hopper-v4, Hopper-v5]
extends: sac-mujoco
settings:
  top_quantiles_to_drop_per_net: 5
