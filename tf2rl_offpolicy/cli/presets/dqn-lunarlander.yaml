description: The RL Zoo's settings for LunarLander.
algos: [dqn]
envs: ["LunarLander-v*"]
extends: dqn-acrobot
settings:
  steps: 100_000
