description: The RL Zoo's settings for LunarLanderContinuous.
algos: [crossq]
envs: ["LunarLanderContinuous-v*"]
settings:
  steps: 200_000
  learning_starts: 10_000
