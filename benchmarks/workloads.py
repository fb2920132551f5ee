"""The timed workloads, and the worker process that runs one of them in one library.

This file runs in our environment and in the peers', so it imports only the library that it is asked for.
"""

import importlib
import json
import os
import resource
import sys
import time
import warnings

import gymnasium as gym
import numpy as np

OURS = "tf2rl_offpolicy"
MODULES = {OURS: OURS, "SB3": "stable_baselines3", "SBX": "sbx"}

# The same for all three libraries. ε is held at 0.05, so that nearly every step asks the network.
_DQN = {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05, "buffer_size": 100_000}
_SMALL = {"policy_kwargs": {"net_arch": [64, 64]}}
_LARGE = {"policy_kwargs": {"net_arch": [256, 256]}}
WORKLOADS = {
    "dqn": ("DQN", "CartPole-v1", {**_DQN, **_SMALL, "batch_size": 32, "train_freq": 1}),
    "sac-small": ("SAC", "Pendulum-v1", {**_SMALL, "batch_size": 64}),
    "sac-burst": ("SAC", "Pendulum-v1", {**_SMALL, "batch_size": 64, "train_freq": 32, "gradient_steps": 32}),
    "sac": ("SAC", "Pendulum-v1", {**_LARGE, "batch_size": 256}),
    "sac-her": ("SAC", "reach", {**_SMALL, "batch_size": 64}),
    "dqn-burst": (
        "DQN",
        "CartPole-v1",
        {**_DQN, **_LARGE, "batch_size": 64, "train_freq": 256, "gradient_steps": 128},
    ),
    "dqn-pixels": ("DQN", "pixels", {**_DQN, "batch_size": 32, "train_freq": 4, "buffer_size": 10_000}),
}
LEARNING_STARTS = 100
RLTOOLS, FOR_RLTOOLS = "RLtools", ("sac-small", "sac-burst")  # It has no DQN, and 256×256 fails to compile.


class Pixels(gym.Env):
    """84×84×4 frames that cost next to nothing to make, so that the library is what is timed."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def __init__(self):
        self.frames = np.random.default_rng(0).integers(256, size=(64, 84, 84, 4), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.frames[0], {}

    def step(self, action):
        self.t += 1
        return self.frames[self.t % 64], float(action == self.t % 6), False, self.t == 500, {}


class Reach(gym.Env):
    """Move a point in the plane to within 0.1 of a goal."""

    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(-1, 1, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = gym.spaces.Box(-1, 1, (2,))

    def observe(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.point, self.goal), self.t = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32), 0
        return self.observe(), {}

    def step(self, action):
        self.point, self.t = np.clip(self.point + action / 10, -1, 1), self.t + 1
        return self.observe(), float(self.compute_reward(self.point, self.goal, {})), False, self.t == 50, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1) - np.float32(1)


class RLtools:
    """RLtools's SAC, which is C++ that is compiled for these sizes, as a model.

    It is set to update once a step. It has no counter of updates, so that number is taken on trust.
    """

    def __init__(self, env, settings):
        import rltools

        def make():
            return gym.wrappers.RescaleAction(gym.make(env), -1, 1)

        sizes = {"BATCH_SIZE": settings["batch_size"], "HIDDEN_DIM": settings["policy_kwargs"]["net_arch"][0]}
        sizes = {f"{network}_{name}": size for network in ("ACTOR", "CRITIC") for name, size in sizes.items()}
        limits = {"N_WARMUP_STEPS": LEARNING_STARTS, "STEP_LIMIT": 1_000_000, "EPISODE_STEP_LIMIT": 200}
        self._state = rltools.SAC(make, enable_evaluation=False, **sizes, **limits).State(0)
        self.num_timesteps = self._n_updates = 0

    def learn(self, steps, reset_num_timesteps):
        for _ in range(steps):
            self._state.step()
        self.num_timesteps += steps
        self._n_updates = max(self.num_timesteps - LEARNING_STARTS, 0)


def period(workload):
    return WORKLOADS[workload][2].get("train_freq", 1)


def build(library, workload, variant="", envs=1, **changes):
    """The model, and the keywords of its ``learn``. The variants, and several envs, are ours alone."""
    algorithm, env, settings = WORKLOADS[workload]
    if library == RLTOOLS:
        return RLtools(env, settings), {}
    module = importlib.import_module(MODULES[library])
    settings, keywords = {**settings, "learning_starts": LEARNING_STARTS, "seed": 0, **changes}, {}
    if library == "SBX" and env == "pixels":  # This is where it takes the Nature network's width from.
        settings["policy_kwargs"] = {"net_arch": [512]}
    if variant == "prioritized":
        settings["prioritized_replay"] = True
    elif variant == "bfloat16":
        settings["precision"] = variant
    elif variant == "xla":
        settings["jit_compile"] = True
    elif variant == "callback":
        idle = type("Idle", (module.BaseCallback,), {"_on_step": lambda self: True})
        keywords["callback"] = idle()
    if env == "reach":  # SBX uses Stable-Baselines3's buffer.
        home = importlib.import_module(MODULES["SB3"]) if library == "SBX" else module
        settings["replay_buffer_class"] = home.HerReplayBuffer
    own = {"pixels": ("CnnPolicy", Pixels), "reach": ("MultiInputPolicy", Reach)}
    policy, make = own.get(env, ("MlpPolicy", lambda: gym.make(env)))
    made = make() if envs == 1 else module.DummyVecEnv([make] * envs)
    return getattr(module, algorithm)(policy, made, **settings), keywords


def wait_for(library, model):
    """JAX returns before its work is done."""
    if library == "SBX":
        states = [value for name, value in vars(model.policy).items() if name.endswith("_state")]
        importlib.import_module("jax").block_until_ready(states)


def serve(library, workload, variant):
    """Train to the first update and say so; then train for as many steps as each input line asks."""
    warnings.simplefilter("ignore")
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no report.
    model, keywords = build(library, workload, variant)

    def learn(steps):
        before, updates, started = model.num_timesteps, model._n_updates, time.perf_counter()
        model.learn(steps, reset_num_timesteps=False, **keywords)
        wait_for(library, model)
        report = {
            "seconds": time.perf_counter() - started,
            "steps": model.num_timesteps - before,
            "updates": model._n_updates - updates,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print(json.dumps(report), file=reports, flush=True)

    learn((LEARNING_STARTS // period(workload) + 1) * period(workload))
    for line in sys.stdin:
        learn(int(line))


if __name__ == "__main__":
    serve(*sys.argv[1:])
