description: For any env without a preset.
algos: [sac, tqc]
envs: ["*"]
settings:
  scale_observations: auto
  scale_rewards: auto
  learning_rate: {start: 2e-3, end: 0}
  batch_size: 128
  tau: 0.02
  train_freq: 8
  gradient_steps: 8
  policy_kwargs: {net_arch: [64, 64], layer_norm: true}
