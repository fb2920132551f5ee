description: For any env without a preset. Narrow critics, which a CPU can train.
algos: [crossq]
envs: ["*"]
settings:
  policy_kwargs: {net_arch: [256, 256]}
