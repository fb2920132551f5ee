steps: 4000
eval_freq: 250
checkpoint_freq: 1000
learning_rate: 2e-3
gamma: 0.9
