steps: 4000
eval_freq: 250
checkpoint_freq: 1000
learning_rate: 2e-3
gamma: 0.9
batch_size: 128
policy_kwargs: {net_arch: [64, 64]}
