description: For any env without a preset.
algos: [td3, ddpg]
envs: ["*"]
settings:
  learning_starts: 1000
  action_noise: 0.1
  policy_kwargs: {net_arch: [256, 256]}
