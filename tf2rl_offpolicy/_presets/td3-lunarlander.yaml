description: The RL Zoo's settings for LunarLanderContinuous.
algos: [td3, ddpg]
envs: ["LunarLanderContinuous-v*"]
extends: td3-pendulum
settings:
  steps: 300_000
  eval_freq: 10_000
