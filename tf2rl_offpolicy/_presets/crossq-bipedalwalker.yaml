description: The RL Zoo's settings for BipedalWalker.
algos: [crossq]
envs: ["BipedalWalker-v*"]
settings:
  steps: 200_000
  buffer_size: 300_000
  learning_starts: 10_000
  gamma: 0.98
  policy_kwargs: {net_arch: {pi: [256, 256], qf: [1024, 1024]}}
