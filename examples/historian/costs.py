"""What a quarter of an hour of the water heater costs. The arguments have one row for each step."""

import numpy as np


def euros(observation, action, next_observation):
    """The reward: less the price of the heat, and less a penalty for water below 55 °C."""
    heat = 0.8 * action["valve"][:, 0] / 4  # In kWh.
    price = np.where(action["source"] == 0, 0.09, observation[:, 2] / 3)  # Gas, or the heat pump.
    return -(heat * price + 0.05 * np.maximum(55 - next_observation[:, 0], 0) ** 2)
