"""Remote actors: how they scale on a slow simulator, how much one learner takes in, and what they score.

python benchmarks/actors.py scaling | ingest | scores [--seeds 3]
"""

import argparse
import os
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")

import gymnasium as gym
import numpy as np
from results import FIRST_EVALUATION_SEED, OUT, Results

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.distributed._cluster import connect

NEVER = 10**9
SMALL = {"policy_kwargs": {"net_arch": [64, 64]}}
DEMO = rl.build_q_func("mlp", hiddens=[64], dueling=True, layer_norm=True, num_layers=1, activation="relu")
# The settings of examples/demo.py, and the RL Zoo's for Pendulum with smaller networks and batches.
SCORED = {
    "CartPole-v1": (
        *(rl.DQN, 50_000),
        {
            **{"learning_rate": rl.LinearDecay(2e-3), "learning_starts": 1000, "batch_size": 128},
            **{"target_update_interval": 250, "exploration_fraction": 0.2, "double_q": True, "n_steps": 3},
            **{"prioritized_replay": True, "buffer_size": 50_000, "conventions": "baselines"},
            "policy_kwargs": {"q_func": DEMO},
        },
    ),
    "Pendulum-v1": (rl.SAC, 20_000, {"learning_rate": 1e-3, "batch_size": 64, **SMALL}),
}


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return self.env.step(action)


class Frames(gym.Env):
    """Costs nothing, and has Atari's observations."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.frame = self.observation_space.sample()
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, False, False, {}


class Stopwatch(rl.BaseCallback):
    """Times ``seconds`` of a run, from when every actor plays and all is compiled."""

    def __init__(self, actors, seconds):
        super().__init__()
        self.actors, self.seconds, self.times, self.ready = actors, seconds, [], None

    def _on_step(self):
        now, source = time.perf_counter(), self.model.trainer.run.source
        if self.ready is None:
            compiled = self.model.learning_starts == NEVER or self.model.trainer.run.clock.updates > 1
            if compiled and (not self.actors or source._pool.playing == self.actors):
                self.ready = now + 1  # The chunks that have piled up meanwhile do not count.
        elif now > self.ready:
            waited = source._waited if self.actors else 0.0
            if not self.times:
                self.waited = waited
            self.times.append(now)
            self.idle = (waited - self.waited) / max(now - self.times[0], 1e-9)
            return now < self.ready + self.seconds
        return True

    @property
    def rate(self):
        """By a straight line through all steps, since they come in bursts."""
        return 1 / np.polyfit(np.arange(len(self.times)), np.array(self.times) - self.times[0], 1)[0]


def timed(model, make, client, actors, seconds, **options):
    watch = Stopwatch(actors, seconds)
    remote = rl.Actors(actors, env=make, scheduler=client, **options) if actors else None
    model.learn(NEVER, watch, actors=remote)
    return watch


def scaling():
    def make():
        return Slow(gym.make("CartPole-v1"))

    model = rl.DQN("MlpPolicy", make(), learning_starts=0, exploration_fraction=0, seed=0)
    alone = timed(model, make, None, 0, 3).rate
    print(f"DQN, one env that waits 20 ms a step: {alone:.1f} steps/s", flush=True)
    with connect(None, 8) as client:
        for actors in (8, 4):
            watch = timed(model, make, client, actors, 8)
            speed = f"{watch.rate:.1f} steps/s, {watch.rate / alone:.2f}x"
            print(f"{actors} actors: {speed}, learner idle {watch.idle:.0%}", flush=True)


def ingest():
    def idle(policy, env):
        return rl.DQN(policy, env, learning_starts=NEVER, buffer_size=20_000)

    cases = {
        "CartPole, no updates": (idle("MlpPolicy", "CartPole-v1"), None, 64),
        "CartPole, no updates, chunks of 1024": (idle("MlpPolicy", "CartPole-v1"), None, 1024),
        "84x84x4 frames, no updates": (idle("CnnPolicy", Frames()), Frames, 64),
        "CartPole, DQN's defaults": (rl.DQN("MlpPolicy", "CartPole-v1"), None, 64),
        "Pendulum, SAC with 64x64": (rl.SAC("MlpPolicy", "Pendulum-v1", **SMALL), None, 64),
        "Pendulum, SAC's defaults": (rl.SAC("MlpPolicy", "Pendulum-v1"), None, 64),
    }
    with connect(None, 2) as client:
        for name, (model, make, size) in cases.items():
            watch = timed(model, make, client, 2, 3, chunk_size=size)
            print(f"{name}: {watch.rate:,.0f} steps/s, learner idle {watch.idle:.0%}", flush=True)


def scores(seeds):
    results = Results(OUT / "actors.jsonl")

    def run(name, seed):
        env, actors = name.split()
        cls, steps, settings = SCORED[env]
        model = cls("MlpPolicy", env, seed=seed, **settings)
        model.learn(steps, actors=rl.Actors(int(actors), scheduler=client) if int(actors) else None)
        played = rl.make_vec_env(env, 20, seed=FIRST_EVALUATION_SEED)
        return {"score": float(rl.evaluate_policy(model, played, 20)[0])}

    with connect(None, 2) as client:
        for env in SCORED:
            for actors in (2, 0):
                found = [results.get(f"{env} {actors}", seed, run)["score"] for seed in range(seeds)]
                each = ", ".join(f"{score:.0f}" for score in found)
                print(f"{env}, {actors} actors: mean {np.mean(found):.0f} ({each})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["scaling", "ingest", "scores"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    {"scaling": scaling, "ingest": ingest, "scores": lambda: scores(arguments.seeds)}[arguments.what]()
