"""SAC with gSDE on four normalised envs in worker processes. `act` and the export take raw observations."""

import sys

from tf2rl_offpolicy import SAC, SubprocVecEnv, VecNormalize, make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

env = VecNormalize(make_vec_env("Pendulum-v1", n_envs=4, vec_env_cls=SubprocVecEnv))
model = SAC(
    "MlpPolicy", env, use_sde=True, train_freq=8, gradient_steps=-1, policy_kwargs={"net_arch": [64, 64]}
)
model.learn(steps, progress_bar=True)
env.close()

print("Torque when upright:", model.act([1.0, 0.0, 0.0], stochastic=False))
