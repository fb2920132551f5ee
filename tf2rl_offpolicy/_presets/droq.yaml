description: DroQ, for envs whose steps are costly. 20 critic updates a step, with dropout and layer norm.
algos: [sac, tqc]
settings:
  train_freq: 1
  gradient_steps: 20
  policy_delay: 20
  policy_kwargs: {dropout_rate: 0.01, layer_norm: true}
