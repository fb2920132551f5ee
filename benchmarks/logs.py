"""The logs that offline.py and online_with_log.py learn from. Each is made once, and kept in ``out/logs``.

*Mediocre* data comes from one poor policy that explores, and *mixed* data from policies of all grades.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import plants
from results import OUT

FOLDER = OUT / "logs"


def by_id(name, **kwargs):
    return functools.partial(gym.make, name, **kwargs)


def lander_rule(observation):
    """Lean towards the pad, and brake the fall in proportion to the distance from it."""
    x, y, speed_x, speed_y, angle, spin, left_leg, right_leg = observation
    turn = 0.5 * (np.clip(0.5 * x + speed_x, -0.4, 0.4) - angle) - spin
    lift = 0.5 * (0.55 * abs(x) - y) - 0.5 * speed_y
    if left_leg or right_leg:
        turn, lift = 0, -0.5 * speed_y
    return 2 if lift > max(abs(turn), 0.05) else 3 if turn < -0.05 else 1 if turn > 0.05 else 0


def pendulum_rule(observation, gains=(1.0, 10.0, 2.0)):
    """Pump energy in until the pendulum is near the top, and then hold it there."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.float32([np.clip(-gains[1] * np.arctan2(sine, cosine) - gains[2] * speed, -2, 2)])
    energy = speed**2 / 2 + 15 * (cosine - 1)
    return np.float32([np.clip(-gains[0] * energy * np.sign(speed), -2, 2)])


def with_gains(controller, *gains):
    return functools.partial(controller, gains=gains)


def exploring(space, action, amount, rng):
    """A choice is uniform with the chance ``amount``. A Box gets noise of ``amount`` times half its range."""
    if isinstance(space, gym.spaces.Dict):
        return {key: exploring(part, action[key], amount, rng) for key, part in space.items()}
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.integers(space.n)) if rng.random() < amount else action
    noise = rng.normal(0, amount, space.shape) * (space.high - space.low) / 2
    return np.clip(action + noise, space.low, space.high).astype(np.float32)


def fresh(controller):
    """The controller for a new episode. One that has a memory is a class."""
    return controller() if isinstance(controller, type) else controller


def record(make, players, steps, seed=0, intentions=None):
    """Whole episodes, until there are ``steps``. ``players`` take turns: each is a controller and how much it explores.

    The list ``intentions`` gets each row's action without its noise, and the amount of that.
    """
    env, rng, rows, episode = make(), np.random.default_rng(seed), [], 0
    while len(rows) < steps:
        controller, amount = players[episode % len(players)]
        act = fresh(controller)
        (observation, _), over, episode = env.reset(seed=int(rng.integers(10**6, 2**31))), False, episode + 1
        while not over:
            intended = act(observation)
            action = exploring(env.action_space, intended, amount, rng)
            if intentions is not None:
                intentions.append((intended, amount))
            after, reward, terminated, truncated, _ = env.step(action)
            row = {"observation": observation, "reward": reward, "next_observation": after}
            row |= (
                {f"action.{key}": part for key, part in action.items()}
                if isinstance(action, dict)
                else {"action": action}
            )
            if isinstance(env.action_space, gym.spaces.Discrete):
                row["action_probability"] = amount / env.action_space.n + (1 - amount) * (action == intended)
            rows.append({**row, "terminated": terminated, "truncated": truncated and not terminated})
            observation, over = after, terminated or truncated
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def replay_of_sac(make, steps):
    """All that SAC has tried while it learned."""
    import tf2rl_offpolicy as rl

    arrays = rl.SAC("MlpPolicy", make(), preset="auto", seed=1000).learn(steps).replay_buffer.to_arrays()
    end = np.flatnonzero(arrays["terminated"] | arrays["truncated"])[-1] + 1
    return {name: array[:end] for name, array in arrays.items()}


class Recipe(NamedTuple):
    make: Callable[[], gym.Env]
    players: list | None  # None: the replay of SAC.
    steps: int
    history: int = 1

    def explores(self):
        return not self.players or any(amount for _, amount in self.players)


LOW_STOCK = with_gains(plants.reorder_points, 60, 40, 16, 2, 2, 2)
FLAT_CURVE = with_gains(plants.heating_curve, 30, 300, 0, 0)
HASTY = with_gains(plants.earliest_finish, 3000, 0)

# Defaults were first chosen on these.
FOR_TUNING = {
    "pendulum-mixed": Recipe(
        by_id("Pendulum-v1"), [(pendulum_rule, 0.2), (pendulum_rule, 1), (pendulum_rule, 4)], 30_000
    ),
    "cheetah-mixed": Recipe(by_id("HalfCheetah-v5"), None, 40_000),
    "dispatcher-mediocre": Recipe(plants.Dispatcher, [(HASTY, 0.3)], 40_000),
    "acrobot-mixed": Recipe(
        by_id("Acrobot-v1"), [(lambda seen: 2 * int(seen[5] > 0), each) for each in (0.3, 0.7, 1)], 40_000
    ),
    "dispatcher-rule": Recipe(plants.Dispatcher, [(plants.earliest_finish, 0)], 20_000),
    "reactor-pid": Recipe(plants.Reactor, [(plants.ReactorPid, 0)], 20_000, history=8),
}
FOR_REPORT = {
    "lander-mediocre": Recipe(by_id("LunarLander-v3"), [(lander_rule, 0.4)], 100_000),
    "stock-mixed": Recipe(
        plants.Stock, [(plants.reorder_points, 0.1), (LOW_STOCK, 0.2), (LOW_STOCK, 1)], 50_000
    ),
    "heating-mediocre": Recipe(plants.Heating, [(FLAT_CURVE, 0.5)], 50_000),
    "hopper-mixed": Recipe(by_id("Hopper-v5"), None, 100_000),
    "stock-rule": Recipe(plants.Stock, [(plants.reorder_points, 0)], 20_000),
    "heating-rule": Recipe(plants.Heating, [(plants.heating_curve, 0)], 20_000),
    "boiler-pid": Recipe(plants.Boiler, [(plants.BoilerPid, 0)], 20_000, history=8),
}
RECIPES = FOR_TUNING | FOR_REPORT


def load(name):
    path, (make, players, steps, _) = FOLDER / f"{name}.npz", RECIPES[name]
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(path, **(record(make, players, steps) if players else replay_of_sac(make, steps)))
    return dict(np.load(path))


def mean_return(log):
    return float(log["reward"].sum() / (log["terminated"] | log["truncated"]).sum())
