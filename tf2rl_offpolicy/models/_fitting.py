"""A model's ``fit``, and the estimate that goes with its export. ``model`` is an ``OffPolicyAlgorithm`` throughout."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, number
from tf2rl_offpolicy.estimation import Estimate, estimate_value
from tf2rl_offpolicy.models import _learning, _saving
from tf2rl_offpolicy.models._callback_hook import FitCallbackHook, NoCallbacks
from tf2rl_offpolicy.trainer import _offline, _training
from tf2rl_offpolicy.training._resume import Resume


def fit(
    model: Any,
    log: Any,
    n_updates: int,
    holdout: float,
    callback: Any,
    resume: Resume,
    log_interval: int | None,
    log_name: str | None,
    progress_bar: bool,
) -> None:
    trainer, total = model.trainer, checked("n_updates", n_updates, integer())
    holdout = checked("holdout", holdout, number(0, 0.5))
    progress_bar = checked("progress_bar", progress_bar, flag)
    _offline.prepare_to_fit(trainer, log, holdout, resume.path, model.setup_model)
    known = {
        "log_interval": log_interval,
        "tb_log_name": log_name or trainer.name,
        "progress_bar": progress_bar,
    }
    hook = _learning.callback_hook(model, [] if callback is None else [callback], known, FitCallbackHook)
    _training.train(
        trainer,
        total,
        [hook or NoCallbacks()],
        resume,
        restart=True,
        log_interval=log_interval,
        log_name=log_name,
        progress_bar=progress_bar and not (hook and hook.bars),
        offline=True,
        describe=lambda: _saving.describe(model)[0],
    )


def estimate_for_export(model: Any) -> None:
    """A policy that has only seen logs is not shipped without a judgement, as long as its log is at hand."""
    about, log = model.trainer.about(), model.trainer.run.replay.log
    if about["offline"] and log and not about["estimate"]:
        estimate_or_warn(model, log.transitions)


def estimate_or_warn(model: Any, log: Any) -> Estimate | None:
    """The estimate that an export's manifest is to carry. A log that allows none does not hold the export up."""
    print("Estimating the policy's value, for the export's manifest.", file=sys.stderr, flush=True)
    try:
        return estimate_value(model, log)
    except UsageError as error:
        warnings.warn(f"The policy's value cannot be estimated. {error}", stacklevel=4)
        return None
