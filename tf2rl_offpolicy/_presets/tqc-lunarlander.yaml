description: The RL Zoo's settings for LunarLanderContinuous.
algos: [tqc]
envs: ["LunarLanderContinuous-v*"]
settings:
  steps: 500_000
  learning_rate: {start: 7.3e-4, end: 0}
  learning_starts: 10_000
  tau: 0.01
  policy_kwargs: {net_arch: [400, 300]}
