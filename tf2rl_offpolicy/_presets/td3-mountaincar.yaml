description: The RL Zoo's settings for MountainCarContinuous, with drifting noise.
algos: [td3, ddpg]
envs: ["MountainCarContinuous-v*"]
settings:
  steps: 300_000
  action_noise: {sigma: 0.5, theta: 0.15}
