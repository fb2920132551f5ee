description: For any env without a preset. Narrow critics, which a CPU can train.
algos: [crossq]
envs: ["*"]
settings:
  scale_observations: auto
  scale_rewards: auto
  policy_kwargs: {net_arch: [256, 256]}
