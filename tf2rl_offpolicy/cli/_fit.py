"""``fit``: a run folder, from a log to a judged and exported policy."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._settings import refuse_unknown
from tf2rl_offpolicy.cli import _claim, _folder, _train
from tf2rl_offpolicy.cli._fit_config import FitPlan, FitSettings
from tf2rl_offpolicy.estimation import Estimate
from tf2rl_offpolicy.logged import Log
from tf2rl_offpolicy.logged._spaces import spaces_of
from tf2rl_offpolicy.models._algorithms import model_class
from tf2rl_offpolicy.models._fitting import estimate_or_warn
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.trainer import _offline, _training
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._resume import Resume
from tf2rl_offpolicy.training._run import Run


class _ConfigWriter(Hook):
    """Writes ``config.yaml`` once the run is known to go ahead, so that a refused one changes nothing."""

    def __init__(self, plan: FitPlan, folder: Path) -> None:
        self._plan, self._folder = plan, folder

    def on_start(self, run: Run) -> None:
        plan = self._plan
        own = {"algo": plan.algo, "env": None, "log": plan.log, **plan.run.as_dict()}
        _train.write_config(self._folder, own, run, plan.model, plan.model)
        print(f"Fitting {plan.model_name} to {plan.log} in {self._folder}", file=sys.stderr, flush=True)


def _make_model(plan: FitPlan, log: Log | str) -> OffPolicyAlgorithm:
    fields = _registry.algorithm_class(plan.model_name).config_class.fields()
    refuse_unknown(f"fit --algo {plan.algo}", plan.model, [*FitSettings.fields(), *fields])
    arguments = {name: _presets.as_object(name, value) for name, value in plan.model.items()}
    observation_space, action_space = spaces_of(log)
    arguments = {"policy": _train.policy_for(observation_space), **arguments}
    if not arguments.get("start_from"):  # A saved policy has its own spaces.
        arguments |= {"observation_space": observation_space, "action_space": action_space}
    return model_class(plan.model_name)(**arguments, env=None)


def fit(plan: FitPlan, log: Log | str, folder: Path) -> tuple[dict[str, Any], Estimate | None]:
    """Returns the paths of what it has written, and the estimate."""
    with _claim.claimed(folder, "fit"):
        model, run, report = _make_model(plan, log), plan.run, None
        model.set_logger(_train.folder_logger(folder, bool(model.verbose)))
        model.trainer.logs.other_settings = run.as_dict()
        resume = Resume(folder / "checkpoints", run.checkpoint_freq)
        hooks: list[Hook] = [_ConfigWriter(plan, folder)]
        _offline.prepare_to_fit(model.trainer, log, run.holdout, resume.path)
        _training.train(
            model.trainer,
            run.updates,
            hooks,
            resume,
            restart=True,
            log_interval=1000,
            progress_bar=True,
            offline=True,
        )
        model.save(folder / "model.zip")
        estimate = estimate_or_warn(model, log)
        if estimate:
            model.save(folder / "model.zip")  # It carries the estimate now.
            if importlib.util.find_spec("matplotlib"):
                estimate.report(report := folder / _folder.REPORT)
        export = _train.export_once(model, folder / "export")
    return {"run_dir": folder, "updates": model.num_timesteps, "export": export, "report": report}, estimate
