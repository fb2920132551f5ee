"""Files that the installed Stable-Baselines3 writes, opened here: do they act, and go on learning, as they do there?

The peer's half trains each case briefly in its own environment, and saves the model with what it answers. Ours loads
the file and exports it. With --fixtures, it writes the small files of tests/sb3/files instead.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-5
PROBES = 32
TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from sb3_cases import CASES, FIXTURES, Noise, batch_of  # noqa: E402


def trained_by_peer(case, is_fixture):
    import sb3_contrib
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common import noise, utils, vec_env

    names = {
        name: each for module in (utils, noise, sb3) for name, each in vars(module).items() if name[0] != "_"
    }
    names |= {"nn": torch.nn, "optim": torch.optim, "np": np}
    settings = {"buffer_size": 200, "learning_starts": 20, "batch_size": 8, "seed": 0}
    settings |= eval(f"dict({case.settings})", names)
    env = vec_env.DummyVecEnv([lambda: Noise(case.observations, case.actions)])
    env = vec_env.VecNormalize(env, **case.normalize) if case.normalize is not None else env
    model = getattr(sb3, case.algorithm, None) or getattr(sb3_contrib, case.algorithm)
    model = model(case.policy, env, **settings)
    if is_fixture and case.policy != "MlpPolicy" and any("cnn" in name for name in model.policy.state_dict()):
        for weight in model.policy.parameters():  # Mostly zeros, and with no moments, the file is small.
            if weight.numel() > 2000:
                weight.data = torch.sign(weight.data) * (torch.rand(weight.shape) < 0.03) * 0.25
        return model
    return model.learn(60)


def answers_of_peer(model, case):
    import torch

    raw, normalizer = batch_of(case.observations, PROBES), model.get_vec_normalize_env()
    seen = normalizer.normalize_obs(raw) if normalizer else raw
    answers = {"actions": model.predict(seen, deterministic=True)[0], "steps": model.num_timesteps}
    tensor, _ = model.policy.obs_to_tensor(seen)
    with torch.no_grad():
        if case.algorithm == "DQN":
            values = model.q_net(tensor)
        elif case.algorithm == "QRDQN":
            values = model.quantile_net(tensor).mean(1)
        else:
            action = torch.as_tensor(model.policy.scale_action(answers["actions"]), dtype=torch.float32)
            values = model.critic(tensor, action)
            values = values.mean(2).min(1)[0] if case.algorithm == "TQC" else torch.cat(values, 1).min(1)[0]
    return {**answers, "values": values.numpy()}


def after_one_more_update(model, case):
    """The peer's answers after an update on one transition, which only its weights and Adam's state decide."""
    from stable_baselines3.common.preprocessing import maybe_transpose

    observation = maybe_transpose(batch_of(case.observations, 2), model.observation_space)
    action = np.zeros((1, *case.actions.shape), case.actions.dtype)
    model.replay_buffer.reset()
    model.replay_buffer.add(observation[:1], observation[1:], action, np.ones(1), np.zeros(1), [{}])
    model.train(2, 8)
    return {f"later {name}": each for name, each in answers_of_peer(model, case).items()}


def write_as_peer(folder, names, is_fixture):
    for name in names:
        model, case = trained_by_peer(CASES[name], is_fixture), CASES[name]
        model.save(saved := io.BytesIO())
        # Without the description of this machine, and compressed, as a user might do before sending it.
        with (
            zipfile.ZipFile(saved) as source,
            zipfile.ZipFile(folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as out,
        ):
            for member in sorted(set(source.namelist()) - {"system_info.txt"}):
                out.writestr(member, source.read(member))
        if normalizer := model.get_vec_normalize_env():
            normalizer.save(folder / f"{name}.pkl")
        answers = answers_of_peer(model, case)
        np.savez(folder / name, **answers, **(after_one_more_update(model, case) if case.repeatable else {}))


def differences(folder, name):
    """The largest of the loaded model's actions, of its values, of the export's actions, and of later values."""
    from sb3_cases import load, update_once_more

    import tf2rl_offpolicy as rl

    case, theirs = CASES[name], np.load(folder / f"{name}.npz")
    model, raw = load(folder, name), batch_of(case.observations, PROBES)
    seen = normalizer.normalize_obs(raw) if (normalizer := model.get_vec_normalize_env()) else raw
    exported = rl.ExportedPolicy.load(model.export(folder / name))
    found = [
        abs(model.predict(seen, deterministic=True)[0] - theirs["actions"]).max(),
        abs(model.q_values(seen) - theirs["values"]).max(),
        abs(exported.predict(raw, deterministic=True)[0] - theirs["actions"]).max(),
    ]
    if case.repeatable:
        update_once_more(model, case)
        found.append(abs(model.q_values(seen) - theirs["later values"]).max())
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--fixtures", action="store_true")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--peer-python", help="a Python that has peers.txt installed")
    which.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.cases or list(FIXTURES if arguments.fixtures else CASES)
    warnings.simplefilter("ignore")
    if arguments.as_peer:
        write_as_peer(arguments.as_peer, names, arguments.fixtures)
        return
    peer = [arguments.peer_python, __file__, *names, "--as-peer"]
    if arguments.fixtures:
        subprocess.run([*peer, TESTS / "sb3" / "files", "--fixtures"], check=True)
        return

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*peer, folder], check=True)
        print(
            "| Case | Actions | Values | The export's actions | Values after two more updates |\n|---|--:|--:|--:|--:|"
        )
        for name in names:
            found = differences(Path(folder), name)
            print(f"| {name} | {' | '.join(f'{each:.1e}' for each in found)} |", flush=True)
            worst = np.max([worst, *found])
    if not worst <= TOLERANCE:
        sys.exit(f"A difference is over {TOLERANCE}.")


if __name__ == "__main__":
    main()
