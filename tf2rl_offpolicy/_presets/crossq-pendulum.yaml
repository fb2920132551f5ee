description: The RL Zoo's settings for Pendulum.
algos: [crossq]
envs: ["Pendulum-v*"]
settings:
  steps: 20_000
  eval_freq: 2000
  policy_delay: 2
  policy_kwargs: {net_arch: [256, 256]}
