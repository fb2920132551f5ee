"""A hot-water tank, in SI units: keep it at 1 m, and at the temperature that is asked for, while water is drawn."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

AREA = 0.5  # m²
SECONDS = 10.0  # In one step.
STEPS = 60
AIR = 101_325.0  # Pa
PA_PER_METRE = 9810.0
COLD = 288.0  # K
JOULES_PER_M3_K = 4.186e6


def _reading(low, high, count=1):
    return spaces.Box(low, high, (count,), np.float64)


class Tank(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    observation_space = spaces.Dict(
        pressure=_reading(AIR, AIR + 2 * PA_PER_METRE),  # At the bottom, in Pa.
        temperature=_reading(COLD, 373.0, 2),  # As it is and as it should be, in K.
        demand=_reading(0.0, 0.005),  # m³/s
    )
    # The pump in litres a second, which can also drain a little, and the heater in kW.
    action_space = spaces.Box(np.array([-2.0, 0.0]), np.array([8.0, 900.0]), dtype=np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        first = self.np_random.uniform([0.5, 295, 310, 0.001], [1.5, 335, 330, 0.004])
        self.level, self.temperature, self.target, self.demand = first.tolist()
        self.steps, self.power = 0, 0.0
        return self._observe(), {}

    def step(self, action):
        inflow, self.power = float(action[0]) / 1000, float(action[1]) * 1000
        heat = self.power / JOULES_PER_M3_K + max(inflow, 0) * (COLD - self.temperature)
        self.temperature = min(max(self.temperature + SECONDS * heat / (AREA * self.level), COLD), 373.0)
        self.level = min(max(self.level + SECONDS * (inflow - self.demand) / AREA, 0.2), 2.0)
        self.demand = min(max(self.demand + self.np_random.normal(0, 1e-4), 0.001), 0.004)
        self.steps += 1
        metres, kelvin = abs(self.level - 1), abs(self.temperature - self.target)
        info = {"is_success": metres < 0.05 and kelvin < 2}
        return self._observe(), -2 * metres - kelvin / 20, False, self.steps == STEPS, info

    def _observe(self):
        return {
            "pressure": np.array([AIR + PA_PER_METRE * self.level]),
            "temperature": np.array([self.temperature, self.target]),
            "demand": np.array([self.demand]),
        }

    # With these two, a run that is killed resumes bit for bit. The generator is saved for you.

    def get_state(self):
        return [self.level, self.temperature, self.target, self.demand, self.steps, self.power]

    def set_state(self, state):
        self.level, self.temperature, self.target, self.demand, self.steps, self.power = state

    def render(self):
        """The tank with its heater, and a thermometer. The black marks are the targets."""
        picture = np.full((200, 240, 3), 255, np.uint8)
        warmth = np.clip((self.temperature - COLD) / 60, 0, 1)
        water = (1 - warmth) * np.array([60, 130, 230]) + warmth * np.array([235, 90, 50])
        picture[10:174, 26:154] = picture[10:174, 187:213] = 90
        picture[10:170, 30:150] = picture[10:170, 191:209] = 240
        picture[170 - round(80 * self.level) : 170, 30:150] = water
        picture[170 - round(160 * warmth) : 170, 191:209] = water
        picture[180:190, 30 : 30 + round(self.power / 7500)] = (245, 160, 20)
        mark = 170 - round(160 * (self.target - COLD) / 60)
        picture[89:91, 16:164] = picture[mark - 1 : mark + 1, 179:221] = 0
        return picture
