description: Tuned for Pendulum. Small networks with layer norm, two updates a step, and a high learning rate that falls to 0.
algos: [sac]
envs: ["Pendulum-v*"]
settings:
  steps: 20_000
  eval_freq: 2000
  learning_rate: {start: 4e-3, end: 0}
  batch_size: 128
  tau: 0.02
  train_freq: 8
  gradient_steps: 16
  policy_kwargs: {net_arch: [64, 64], layer_norm: true}
scores: [{algo: sac, env: Pendulum-v1, steps: 20_000, seeds: 5, mean_return: -130.9}]
