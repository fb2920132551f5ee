description: The RL Zoo's settings for BipedalWalker.
algos: [td3, ddpg]
envs: ["BipedalWalker-v*"]
extends: td3-lunarlander
settings:
  steps: 1_000_000
