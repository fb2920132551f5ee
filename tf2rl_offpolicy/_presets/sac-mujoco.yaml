description: The RL Zoo's settings for HalfCheetah and Hopper, used for all MuJoCo walkers.
algos: [sac, tqc]
envs: ["HalfCheetah-v*", "Hopper-v*", "Walker2d-v*", "Ant-v*", "Humanoid-v*"]
settings:
  steps: 1_000_000
  learning_starts: 10_000
