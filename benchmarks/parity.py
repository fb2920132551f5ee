"""One update on identical weights, batch and noise, in Stable-Baselines3 and here: losses and gradients.

The peer's half runs in its own environment and writes what it computed to a file. Ours runs the compiled step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

TOLERANCE = 1e-4
BATCH = 64
ENVS = {"DQN": "CartPole-v1", "TD3": "Pendulum-v1", "SAC": "Pendulum-v1"}
SETTINGS = {"learning_rate": 1e-3, "batch_size": BATCH, "policy_kwargs": {"net_arch": [32, 32]}, "seed": 0}
LOSSES = {
    "DQN": ["loss"],
    "TD3": ["critic_loss", "actor_loss"],
    "SAC": ["critic_loss", "actor_loss", "ent_coef_loss"],
}
EXTRA = {"DQN": {"max_grad_norm": 0.05}, "TD3": {"policy_delay": 1}, "SAC": {"ent_coef": "auto_0.3"}}


def inputs(name):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, BATCH, 4 if name == "DQN" else 3))
    batch = {
        "observations": first,
        "actions": rng.integers(2, size=(BATCH, 1)) if name == "DQN" else rng.uniform(-1, 1, (BATCH, 1)),
        "next_observations": second,
        "dones": rng.random((BATCH, 1)) < 0.2,
        "rewards": 2 * rng.normal(size=(BATCH, 1)),
    }
    return {key: value.astype(np.float32) for key, value in batch.items()}, rng.normal(
        size=(2, BATCH, 1)
    ).astype(np.float32)


def in_our_layout(network, arrays):
    """PyTorch's (weight, bias) pairs, as our kernels and biases."""
    arrays = [each.detach().numpy().T.copy() for each in arrays]
    if network == "critic":  # One critic after the other there; stacked here.
        return [
            np.stack([np.atleast_2d(a), np.atleast_2d(b)])
            for a, b in zip(arrays[:6], arrays[6:], strict=True)
        ]
    if len(arrays) == 8:  # SAC's two heads are one here.
        return [*arrays[:4], np.hstack(arrays[4::2]), np.hstack(arrays[5::2])]
    return arrays


def peer(name):
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    model = getattr(sb3, name)("MlpPolicy", ENVS[name], **SETTINGS, **EXTRA[name])
    model.set_logger(Logger(None, []))
    batch, noise = inputs(name)
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(
        **{k: torch.tensor(v) for k, v in batch.items()}
    )
    results = {}
    for network in ["q_net"] if name == "DQN" else ["actor", "critic"]:
        for key in (network, f"{network}_target"):
            if hasattr(model, key):
                parameters = list(getattr(model, key).parameters())
                for each in parameters:  # So that targets differ from their networks.
                    each.data += 0.05 * torch.randn_like(each)
                results.update(
                    {f"weight {key} {i}": a for i, a in enumerate(in_our_layout(network, parameters))}
                )

        def keep(optimizer, *_, network=network):
            gradients = [each.grad for each in getattr(model, network).parameters()]
            results.update(
                {f"gradient {network} {i}": a for i, a in enumerate(in_our_layout(network, gradients))}
            )

        (model.policy if name == "DQN" else getattr(model, network)).optimizer.register_step_pre_hook(keep)

    draws = iter(torch.tensor(noise))
    with (
        mock.patch("torch.distributions.normal._standard_normal", lambda *_, **__: next(draws)),
        mock.patch.object(torch.Tensor, "normal_", lambda self, mean, std: std * next(draws)),
    ):
        model.train(1, BATCH)
    return results | {loss: model.logger.name_to_value[f"train/{loss}"] for loss in LOSSES[name]}


def differences(name, theirs):
    import tf2rl_offpolicy as rl
    from tf2rl_offpolicy.replay._views import Batch

    model = getattr(rl, name)("MlpPolicy", ENVS[name], **SETTINGS, **EXTRA[name])
    keys = {key: "weight {} {}".format(*key.split("/")) for key in model.get_parameters() if "/" in key}
    model.set_parameters({key: theirs[other] for key, other in keys.items()}, exact_match=False)
    batch, noise = inputs(name)

    def inject(dtype, out):
        out[...] = noise.reshape(1, -1)[:, : out.size]

    run = model.trainer.run
    run.learner._rng = mock.Mock(standard_normal=inject)
    actions, discount = (
        batch["actions"].reshape(BATCH, *run.actions.shape),
        0.99 * (1 - batch["dones"].ravel()),
    )
    first, second = (batch["observations"],), (batch["next_observations"],)
    run.learner.update_on(Batch(first, actions, batch["rewards"].ravel(), discount, second, np.ones(BATCH)))

    found = {loss: abs(run.learner.metrics()[loss] - theirs[loss]) for loss in LOSSES[name]}
    for network in run.algorithm.networks:  # After one step, Adam's mean is a tenth of the gradient.
        means = run.algorithm.optimizers[network].get_state()["mean"]
        found[f"{network} gradients"] = max(
            abs(10 * m - theirs[f"gradient {network} {i}"]).max() for i, m in enumerate(means)
        )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--peer-python", help="a Python that has peers.txt installed")
    which.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        for name in ENVS:
            np.savez(arguments.as_peer / name, **peer(name))
        return

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([arguments.peer_python, __file__, "--as-peer", folder], check=True)
        print("| Algorithm | Quantity | Largest difference |\n|---|---|--:|")
        for name in ENVS:
            for quantity, difference in differences(name, dict(np.load(f"{folder}/{name}.npz"))).items():
                print(f"| {name} | {quantity} | {difference:.1e} |")
                worst = np.maximum(worst, difference)
    if not worst <= TOLERANCE:
        sys.exit(f"A difference is over {TOLERANCE}.")


if __name__ == "__main__":
    main()
