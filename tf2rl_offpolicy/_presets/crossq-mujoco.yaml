description: The RL Zoo's settings for the MuJoCo walkers, with the paper's wide critics.
algos: [crossq]
envs: ["HalfCheetah-v*", "Hopper-v*", "Walker2d-v*", "Ant-v*", "Humanoid-v*"]
settings:
  steps: 5_000_000
  learning_rate: 1e-3
  learning_starts: 5000
  policy_delay: 3
  policy_kwargs: {net_arch: {pi: [256, 256], qf: [2048, 2048]}}
