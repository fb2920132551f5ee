description: Tuned for Pendulum. Small networks, with a high learning rate that falls to 0.
algos: [sac]
envs: ["Pendulum-v*"]
settings:
  steps: 20_000
  eval_freq: 2000
  learning_rate: {start: 3e-3, end: 0}
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  train_freq: 8
  gradient_steps: 8
  policy_kwargs: {net_arch: [64, 64]}
