"""``train``: a run folder, from its settings to its export."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import refuse_unknown
from tf2rl_offpolicy._spaces import Space
from tf2rl_offpolicy.cli import _claim, _folder, _log_file
from tf2rl_offpolicy.cli._config import NOT_FOR_RUNS, Plan, RunSettings
from tf2rl_offpolicy.cli._evaluations import Evaluations, OnEvaluation
from tf2rl_offpolicy.cli._folder import Result
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.envs import VecEnv, VecMonitor, VecNormalize
from tf2rl_offpolicy.logs._logger import Logger, configure
from tf2rl_offpolicy.models._algorithms import model_class
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._layers import NATURE_CONVOLUTIONS, fits
from tf2rl_offpolicy.serving._assets import versions
from tf2rl_offpolicy.state import _yaml
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.trainer import _offline, _start, _training
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._resume import Resume
from tf2rl_offpolicy.training._run import Run

# Run settings that change what is learned or which model is the best, so that a resume must keep them.
_IDENTITY = ("env_kwargs", "eval_env_kwargs", "eval_freq", "eval_episodes", "pretrain_epochs")
_PRETRAIN_RATE = 1e-3
_EPSILON = 1e-14  # Readings in SI units may have spreads of a millionth.


def policy_for(observation_space: Space) -> str:
    inputs = Inputs(observation_space)
    if isinstance(inputs.shape, dict):
        return "MultiInputPolicy"
    is_picture = inputs.leaves[0].is_image and fits(inputs.shape, NATURE_CONVOLUTIONS)
    return "CnnPolicy" if is_picture else "MlpPolicy"


def _normalized(env: VecEnv, plan: Plan) -> VecEnv:
    if not (plan.run.normalize or plan.run.normalize_rewards):
        return env
    keys = plan.run.normalize if isinstance(plan.run.normalize, list) else None
    discount = {"gamma": plan.model["gamma"]} if plan.run.normalize_rewards and "gamma" in plan.model else {}
    try:
        return VecNormalize(
            env,
            norm_obs=bool(plan.run.normalize),
            norm_reward=plan.run.normalize_rewards,
            epsilon=_EPSILON,
            norm_obs_keys=keys,
            **discount,
        )
    except UsageError as error:
        message = str(error).replace("norm_obs_keys", "normalize")
        raise UsageError(message.replace("Pass norm_obs=False", "Set normalize=false")) from None


def make_model(plan: Plan, env: VecEnv) -> OffPolicyAlgorithm:
    config_class = _registry.algorithm_class(plan.model_name).config_class
    known = [*RunSettings.fields(), *config_class.fields()]
    refuse_unknown(f"train {plan.algo}", plan.model, known)
    env = _normalized(env, plan)
    arguments = config_class.without_idle(plan.model_arguments(), plan.given or {})
    if arguments.get("start_from"):  # The saved policy knows better than a preset.
        chosen = plan.given or arguments
        arguments = {
            key: each for key, each in arguments.items() if key in chosen or key not in _start.SUPPLIED
        }
    return model_class(plan.model_name)(
        **{"policy": policy_for(env.observation_space), **arguments, "env": env}
    )


def start_from_log(plan: Plan, model: OffPolicyAlgorithm) -> int:
    """Returns how many transitions the plan's log has given."""
    if not plan.run.prefill:
        return 0
    count = model.prefill(source := _log_file.open_log(plan.run.prefill))
    if plan.run.pretrain_epochs:
        model.pretrain(source, plan.run.pretrain_epochs, _PRETRAIN_RATE)
    return count


def write_config(
    folder: Path, own: Mapping[str, Any], run: Run, typed: Mapping[str, Any], given: Mapping[str, Any] | None
) -> None:
    """``own`` are the command's settings, and ``typed`` are those of the model that have another form in YAML."""
    resolved = {
        **own,
        **{key: typed.get(key, _presets.as_written(value)) for key, value in run.config.as_dict().items()},
        "given": copy.deepcopy(given),  # YAML would write values that are shared as aliases.
        "versions": {"format": _folder.VERSION, **versions()},
    }
    text = _yaml.dump({key: value for key, value in resolved.items() if key not in NOT_FOR_RUNS})
    with atomic_write(folder / _folder.CONFIG) as file:
        file.write(text.encode())


class _ConfigWriter(Hook):
    """Writes ``config.yaml`` once the run is known to go ahead, so that a refused one changes nothing."""

    def __init__(self, plan: Plan, folder: Path, say: Callable[[str], None]) -> None:
        self._plan, self._folder, self._say = plan, folder, say

    def on_start(self, run: Run) -> None:
        plan, config = self._plan, run.config
        own = {"algo": plan.algo, "env": plan.env, "preset": list(plan.presets), **plan.run.as_dict()}
        _folder.mark(self._folder, None)
        write_config(self._folder, own, run, plan.model, plan.given)
        presets = " and ".join(plan.presets) or "none"
        self._say(f"Training {plan.model_name} on {plan.env} in {self._folder} (preset: {presets})")
        if config.learning_starts >= plan.run.steps:
            warnings.warn(
                f"Nothing will be learned: the run has {plan.run.steps:,} steps, and learning_starts is "
                f"{config.learning_starts:,}. Give more --steps, or --set learning_starts lower.",
                stacklevel=1,
            )


def _checksum(log: str) -> str | None:
    """Of all the files of a log. None if it is not there: a resumed run no longer needs it."""
    parts = _log_file.files_of(log)
    if not all(part.exists() for part in parts):
        return None
    digest = hashlib.sha256()
    files = [path for part in parts for path in (part, *sorted(part.rglob("*"))) if path.is_file()]
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"checksum {digest.hexdigest()[:8]}" if files else None


def folder_logger(folder: Path, verbose: bool) -> Logger:
    parts = (
        configure(folder, ["csv", "stdout"] if verbose else ["csv"]),
        configure(folder / "tensorboard", ["tensorboard"]),
    )
    return Logger(folder, [writer for each in parts for writer in each.output_formats])


def train(
    plan: Plan,
    folder: Path,
    *,
    quiet: bool = False,
    on_evaluation: OnEvaluation | None = None,
    scheduler: str | None = None,
    despite: list[str] | None = None,
) -> Result:
    run = plan.run
    if scheduler and not run.actors:
        raise UsageError("--scheduler has no effect without --actors.")

    def say(line: str) -> None:
        if not quiet:
            print(line, file=sys.stderr, flush=True)

    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(contextlib.closing(plan.maker.vector(run.n_envs)))
        stack.enter_context(_claim.claimed(folder, "train"))
        resuming = _folder.has_checkpoint(folder)
        model = make_model(plan, VecMonitor(envs, folder / "monitor.csv"))
        model.set_logger(folder_logger(folder, bool(model.verbose)))
        model.trainer.logs.other_settings = run.as_dict()
        hooks: list[Hook] = [_ConfigWriter(plan, folder, say)]
        evaluation = None
        if run.eval_episodes:
            eval_env = run.eval_maker(plan.env, run.eval_video).vector()
            stack.callback(eval_env.close)
            evaluation = Evaluations(model, eval_env, run, folder, on_evaluation)
            hooks.append(evaluation)
        if not resuming and (count := start_from_log(plan, model)):
            say(f"Read {count:,} transitions from {run.prefill}")

        if run.log:
            _offline.keep_log(model.trainer, _log_file.open_log(run.log))

        identity = {name: json.dumps(getattr(run, name), sort_keys=True, default=str) for name in _IDENTITY}
        identity["prefill"] = Path(run.prefill or "none").name
        if run.prefill and (checksum := _checksum(run.prefill)):
            identity["prefill.contents"] = checksum
        _training.train(
            model.trainer,
            run.steps,
            hooks,
            Resume(folder / "checkpoints", run.checkpoint_freq, run.strict_resume, despite, identity),
            restart=True,
            log_interval=4,
            progress_bar=not quiet,
            actors=Actors(run.actors, env=plan.maker, scheduler=scheduler) if run.actors else None,
        )
        model.save(folder / "model.zip")
        stopped = model.num_timesteps < run.steps
        result = Result(
            model.num_timesteps,
            evaluation.last_mean if evaluation else None,
            evaluation.best_mean if evaluation else None,
            evaluation.success_rate if evaluation else None,
            None if stopped else export_once(model, folder / "export"),
            stopped,
        )
        _folder.mark(folder, result)
    return result


def export_once(model: OffPolicyAlgorithm, directory: Path) -> Path:
    """A finished run that is started again keeps its export."""
    for manifest in sorted(directory.glob("[0-9]*/assets.extra/manifest.json")):
        if json.loads(manifest.read_bytes())["steps"] == model.num_timesteps:
            return manifest.parents[1]
    # The folder is the run's own, so it may take an export for an env that has been changed.
    return model.export(directory, force=True)
