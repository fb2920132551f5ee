# Trial 0 of tune, which scored 10.
algo: dqn
env: CartPole-v1
steps: 41
n_envs: 1
actors: 0
env_kwargs: {max_episode_steps: 15}
normalize: false
prefill: null
pretrain_epochs: 0
log: null
eval_freq: 10000
eval_episodes: 1
eval_env_kwargs: null
eval_max_steps: 10000
eval_video: false
checkpoint_freq: 10000
strict_resume: false
buffer_size: 32
batch_size: 4
policy_kwargs:
  net_arch: [4]
jit_compile: false
learning_starts: 8
preset: [none]
