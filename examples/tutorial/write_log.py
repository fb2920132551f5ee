"""Stands in for a plant's records: runs the tank under a rough controller, and writes log.csv."""

import csv
import sys
from pathlib import Path

import numpy as np
from tank import AIR, PA_PER_METRE, Tank

EPISODES = int(sys.argv[1]) if len(sys.argv) > 1 else 100


def controller(observation, rng):
    """Proportional only, so it ignores the demand and settles beside its targets."""
    level = (observation["pressure"][0] - AIR) / PA_PER_METRE
    temperature, target = observation["temperature"]
    action = np.array([2.5 + 6 * (1 - level), 300 + 15 * (target - temperature)]) + rng.normal(0, [1, 100])
    return action.clip(Tank.action_space.low, Tank.action_space.high)


def columns(name, values):
    if isinstance(values, dict):
        return {k: v for key, part in values.items() for k, v in columns(f"{name}.{key}", part).items()}
    return {f"{name}_{index}": value for index, value in enumerate(values)}


env, rng, rows = Tank(), np.random.default_rng(0), []
for episode in range(EPISODES):
    observation, _ = env.reset(seed=1000 + episode)
    truncated = False
    while not truncated:
        action = controller(observation, rng)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append(
            {
                **columns("observation", observation),
                **columns("action", action),
                "reward": reward,
                **columns("next_observation", following),
                "terminated": terminated,
                "truncated": truncated,
            }
        )
        observation = following

with Path("log.csv").open("w", newline="") as file:
    writer = csv.DictWriter(file, rows[0])
    writer.writeheader()
    writer.writerows(rows)
mean = sum(row["reward"] for row in rows) / EPISODES
print(f"Wrote {len(rows):,} steps to log.csv. The controller's mean return is {mean:.1f}.")
