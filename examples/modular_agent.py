"""A modular TD3 agent with a critic of its own and a module that anneals its noise. Run it again to resume."""

import sys

import keras

from tf2rl_offpolicy import modular

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 15_000
EPOCH = STEPS // 5


def wide_critic():
    inputs = [keras.Input((3,)), keras.Input((1,))]  # The state and the action.
    hidden = keras.layers.Dense(256, "relu")(keras.layers.Concatenate()(inputs))
    return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dense(64, "relu")(hidden)))


class AnnealNoise(modular.Module):
    config_defaults = {"noise_decay": 0.98}  # noqa: RUF012

    def _process_experience(self, experience):
        if experience.trajectory_over.any():
            self.config.action_noise *= self.config.noise_decay
            self.logger.add_scalar("Explore/Noise", self.config.action_noise)


modules = modular.standard_modules("Pendulum-v1", modular.TD3(), num_eval_envs=10, layers=[64, 64])
config = modular.Config(modules)
config.critic2 = modular.KerasModel("critic2", wide_critic)
config.anneal = AnnealNoise("anneal")
config.update(parent_folder="agents", agent_name="pendulum", save_replay_buf=True, log_every=EPOCH)
config.update(batch_size=128, optimize_every=1, warm_up=1000, initial_explore=1000, action_noise=0.3)
agent = modular.config_to_agent(config)

while agent.config.env_steps < STEPS:
    agent.train(EPOCH)
    agent.eval(10)
    agent.save()
print(f"{agent.config.env_steps} steps, exported to {agent.export('models/pendulum')}")
