"""DQN learns to flip 15 bits into any pattern, though chance almost never earns it a reward."""

import sys

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy import DQN, HerReplayBuffer


class BitFlipping(gym.Env):
    """Each action flips one bit. An episode has as many steps as there are bits."""

    def __init__(self, bits=15):
        keys = ("achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(bits) for key in keys})
        self.action_space = gym.spaces.Discrete(bits)

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        solved = bool(self.compute_terminated(self.bits, self.goal, {}))
        return self.observe(), solved - 1.0, solved, self.steps == len(self.bits), {"is_success": solved}

    # Hindsight calls these two with batches of goals.

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0


def train(steps, seed=0, replay_buffer_class=HerReplayBuffer):
    return DQN(
        "MultiInputPolicy",
        BitFlipping(),
        replay_buffer_class=replay_buffer_class,
        learning_rate=2e-3,
        batch_size=128,
        gamma=0.9,
        target_update_interval=250,
        policy_kwargs={"net_arch": [256]},
        seed=seed,
    ).learn(steps)


def solved(model):
    """How many of 100 fixed tasks the greedy policy solves."""
    env, count = BitFlipping(), 0
    for task in range(100):
        observation, ends = env.reset(seed=task)[0], ()
        while not any(ends):
            observation, _, *ends, info = env.step(model.predict(observation, deterministic=True)[0])
        count += info["is_success"]
    return count


if __name__ == "__main__":
    print(f"Solved {solved(train(int(sys.argv[1]) if len(sys.argv) > 1 else 40_000))} of 100")
