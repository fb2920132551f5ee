"""``train``: a run folder, from its settings to its export."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._settings import refuse_unknown
from tf2rl_offpolicy.cli import _yaml
from tf2rl_offpolicy.cli._config import NOT_FOR_RUNS, Plan, RunSettings
from tf2rl_offpolicy.envs import DummyVecEnv, VecEnv, VecMonitor, VecNormalize
from tf2rl_offpolicy.models._algorithms import DDPG, DQN, SAC, TD3
from tf2rl_offpolicy.models._callbacks import CallbackHook
from tf2rl_offpolicy.models._evaluation_callbacks import EvalCallback
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm, Resume
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._layers import fits_nature
from tf2rl_offpolicy.serving._assets import versions
from tf2rl_offpolicy.state._checkpoints import FolderLock
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.training import Logger, configure
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._runner import Runner

_MODELS: dict[str, type[OffPolicyAlgorithm]] = {"dqn": DQN, "sac": SAC, "td3": TD3, "ddpg": DDPG}


def _policy_for(env: VecEnv) -> str:
    inputs = Inputs(env.observation_space)
    if isinstance(inputs.shape, dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if inputs.leaves[0].is_image and fits_nature(inputs.shape) else "MlpPolicy"


def _model(plan: Plan, env: VecEnv) -> OffPolicyAlgorithm:
    env = VecNormalize(env, norm_reward=False) if plan.run.normalize else env
    return _MODELS[plan.algo](**{"policy": _policy_for(env), **plan.model_arguments(), "env": env})


class _Record(Hook):
    """Writes ``config.yaml`` once the run is known to go ahead, so that a refused one changes nothing."""

    def __init__(self, plan: Plan, model: OffPolicyAlgorithm, folder: Path) -> None:
        defaults = {
            name: value for name, value in model._config.as_dict().items() if name not in NOT_FOR_RUNS
        }
        settings = {name: plan.model.get(name, value) for name, value in defaults.items()}
        resolved = {
            "algo": plan.algo,
            "env": plan.env,
            **plan.run.as_dict(),
            **settings,
            "versions": versions(),
        }
        self._text, self._path = _yaml.dump(resolved), folder / "config.yaml"

    def on_start(self, run: Runner) -> None:
        with atomic_write(self._path) as file:
            file.write(self._text.encode())


class _Evaluation(EvalCallback):
    def _on_training_end(self) -> None:
        self.num_timesteps = self.model.num_timesteps
        self._evaluate()

    def _on_step(self) -> bool:
        """The last step's evaluation is left to the end, when its updates have run."""
        return self.num_timesteps >= self.locals["total_timesteps"] or super()._on_step()


def train(plan: Plan, folder: Path) -> None:
    run = plan.run
    known = [*RunSettings.fields(), *_MODELS[plan.algo]._algorithm_class.config_class.fields()]
    refuse_unknown(f"train {plan.algo}", plan.model, known)
    envs = DummyVecEnv([plan.make_env] * run.n_envs)
    if not folder.exists():  # So that bad settings leave no folder behind.
        _model(plan, envs)
    with FolderLock(folder):
        model = _model(plan, VecMonitor(envs, folder / "monitor.csv"))
        formats = [
            configure(folder, ["csv", *["stdout"] * bool(model.verbose)]),
            configure(folder / "tensorboard", ["tensorboard"]),
        ]
        model.set_logger(Logger(folder, [writer for each in formats for writer in each.output_formats]))
        hooks: list[Hook] = [_Record(plan, model, folder)]
        evaluation = None
        if run.eval_episodes:
            options: dict[str, Any] = {
                "n_eval_episodes": run.eval_episodes,
                "eval_freq": math.ceil(run.eval_freq / run.n_envs),
            }
            evaluation = _Evaluation(plan.make_env(), best_model_save_path=folder, verbose=0, **options)
            hooks.append(CallbackHook(model, evaluation, {"total_timesteps": run.steps}))
        identity = {
            name: json.dumps(getattr(run, name), sort_keys=True, default=str)
            for name in ("env_kwargs", "eval_freq", "eval_episodes")
        }
        resume = Resume(folder / "checkpoints", run.checkpoint_freq, run.strict_resume, identity)
        print(f"Training {model._name} on {plan.env} in {folder}", flush=True)
        model._run(run.steps, hooks, resume, restart=True, log_interval=4, progress_bar=True)
        model.save(folder / "model.zip")
        export = _export(model, folder / "export")
    envs.close()

    if evaluation:
        last, best = evaluation.last_mean_reward, evaluation.best_mean_reward
        print(
            f"Mean return of {run.eval_episodes} episodes: {last:.1f} (model.zip), {best:.1f} (best_model.zip)"
        )
    print(f"Exported model.zip to {export}")
    print(f'See the curves with: tensorboard --logdir "{folder / "tensorboard"}" --host 127.0.0.1')


def _export(model: OffPolicyAlgorithm, directory: Path) -> Path:
    """A finished run that is started again keeps its export."""
    for manifest in directory.glob("[0-9]*/assets.extra/manifest.json"):
        if json.loads(manifest.read_bytes())["steps"] == model.num_timesteps:
            return manifest.parents[1]
    return model.export(directory)
