description: The RL Zoo's settings for HalfCheetah and Hopper, used for all MuJoCo walkers.
algos: [td3, ddpg]
envs: ["HalfCheetah-v*", "Hopper-v*", "Walker2d-v*", "Ant-v*", "Humanoid-v*"]
settings:
  steps: 1_000_000
  learning_starts: 10_000
  action_noise: 0.1
