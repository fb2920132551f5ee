description: The original SAC with a V network, in Stable Baselines 2's sizes.
algos: [sac]
settings:
  value_network: true
  buffer_size: 50_000
  batch_size: 64
  policy_kwargs: {net_arch: [64, 64]}
scores: [{algo: sac, env: Pendulum-v1, steps: 20_000, seeds: 3, mean_return: -135.1}]
