"""Stands in for a real plant, and writes its historian's export: python plant.py [DAYS]

docs/offline-tutorial.md learns from that file alone. The simulator only checks the result at the end.
"""

import datetime
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from costs import euros
from gymnasium import spaces

SOURCES = ["Gas", "Heat pump"]


class WaterHeater(gym.Env):
    """A tank supplies hot water. Every quarter of an hour, a source of heat and its valve are set."""

    # The temperature in °C, the draw in litres a minute, and the price of electricity in euros a kWh.
    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Dict(valve=spaces.Box(0, 100, (1,)), source=spaces.Discrete(2))

    def __init__(self, steps=96):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.draw, self.price = self.np_random.uniform((60, 8, 0.15), (70, 12, 0.4))
        self.count = 0
        return self._observe(), {}

    def step(self, action):
        before = self._observe()
        kilowatts = 0.8 * float(action["valve"][0]) - self.draw * 0.07 * (self.temperature - 10)
        self.temperature += kilowatts / 4 / 5  # The tank holds 5 kWh/K.
        self.draw += self.np_random.normal(0.1 * (10 - self.draw), 0.7)
        self.price += self.np_random.normal(0.05 * (0.27 - self.price), 0.03)
        self.count += 1
        batch = {key: np.array([part]) for key, part in action.items()}
        reward = euros(before[None], batch, self._observe()[None])[0]
        return self._observe(), float(reward), False, self.count == self.steps, {}

    def _observe(self):
        return np.float32([self.temperature, self.draw, self.price])


def controller(observation, set_point=66):
    """Today's rule, for a batch of observations: hold 66 °C, mostly on gas."""
    temperature, price = observation[:, :1], observation[:, 2]
    return {
        "valve": np.clip(50 + 4 * (set_point - temperature), 0, 100),
        "source": (price < 0.15).astype(int),
    }


def write_export(path, days):
    """Operators try other set points, and overrule the controller. The historian has an outage and bad readings."""
    env, rng = WaterHeater(None), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    lines = [
        "Export of boiler house 2",
        "",
        "Timestamp;TT101 (°C);FT202 (l/min);Price (EUR/kWh);Valve (%);Source",
    ]
    for step in range(96 * days):
        if step % 96 == 0:
            set_point = rng.choice([66, 66, 60, 52])
        meant = controller(observation[None], set_point)
        source = rng.integers(2) if rng.random() < 0.3 else meant["source"][0]
        action = {"valve": np.clip(meant["valve"][0] + rng.normal(0, 20), 0, 100).round(1), "source": source}
        cells = [f"{value:.4g}".replace(".", ",") for value in (*observation, *action["valve"])]
        if rng.random() < 0.002:
            cells[1] = "Bad Input"
        time = datetime.datetime(2025, 1, 6) + step * datetime.timedelta(minutes=15)
        if not 1000 <= step < 1040:
            lines.append(";".join([f"{time:%d.%m.%Y %H:%M}", *cells, SOURCES[source]]))
        observation = env.step(action)[0]
    Path(path).write_text("\n".join(lines) + "\n", encoding="cp1252")


if __name__ == "__main__":
    write_export("historian.csv", int(sys.argv[1]) if len(sys.argv) > 1 else 180)
