description: For any env without a preset.
algos: [sac, tqc]
envs: ["*"]
settings:
  learning_rate: 7.3e-4
