"""TD3 in a loop that you own, for a simulator that cannot be stepped by somebody else."""

import sys

import gymnasium as gym

from tf2rl_offpolicy import TD3, NormalActionNoise

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 15_000

env = gym.make("Pendulum-v1")
spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
model = TD3("MlpPolicy", None, action_noise=NormalActionNoise(0, 0.1), seed=0, verbose=1, **spaces)

observation, _ = env.reset(seed=0)
for _ in range(steps):
    action = model.explore(observation)
    following, reward, terminated, truncated, _ = env.step(action)
    model.observe(observation, action, reward, following, terminated, truncated)
    model.update()
    observation = env.reset()[0] if terminated or truncated else following

print(f"{model.n_updates} updates in {model.num_timesteps} steps")
