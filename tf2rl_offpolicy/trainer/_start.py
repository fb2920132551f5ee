"""``start_from``: a new run that begins with the weights of a saved policy."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, path
from tf2rl_offpolicy._spaces import Array, Space
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.networks._scaling import PREFIX
from tf2rl_offpolicy.serving import ActWrapper, ExportedPolicy
from tf2rl_offpolicy.serving._verification import typical
from tf2rl_offpolicy.state._checkpoints import find_model, read_model
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.trainer import _portable
from tf2rl_offpolicy.training._run import Run

_FIRST_ALPHA = "auto_0.02"  # With SAC's usual 1, the first updates would spread the policy over all actions.
_PROBES = 64
_OF_NETWORK = ("policy_kwargs", "history", "dueling", "noisy", "n_quantiles", "action_mask_key", "use_sde")
# The settings for which a saved policy supplies defaults.
SUPPLIED = (*_OF_NETWORK, "ent_coef", "exploration_initial_eps", "scale_observations", "scale_rewards")


class Start:
    def __init__(self, name: Any) -> None:
        self._name = checked("start_from", name, path)
        if ExportedPolicy.find(self._name):
            raise UsageError(
                f"{self._name} is an export, which cannot be trained. Name the model file behind it."
            )
        in_run_folder = local(self._name) / "model.zip"
        file = find_model(in_run_folder if in_run_folder.is_file() else self._name)
        if isinstance(file, (str, Path)) and local(file).is_dir():
            raise UsageError(
                f"{self._name} is a folder with no model.zip and no checkpoint in it. Name a saved model or policy."
            )
        self._act, self._file = ActWrapper.load(file), read_model(file, ("act", "model"))

    def defaults(
        self, config_class: type[Config], settings: Mapping[str, Any], given: Collection[str]
    ) -> dict[str, Any]:
        """The settings that fit a new model to the saved policy, and keep its first steps from undoing that."""
        fields, scaling = config_class.fields(), self._act.acting.scaling
        found: dict[str, Any] = {"ent_coef": _FIRST_ALPHA}
        if "exploration_final_eps" in fields:
            found["exploration_initial_eps"] = settings.get(
                "exploration_final_eps", fields["exploration_final_eps"].default
            )
        found["scale_observations"] = "auto" if self._act.acting.standardizations() else False
        if scaling:
            found["scale_rewards"] = "auto"
        for name in _OF_NETWORK:
            if name in self._file:
                with contextlib.suppress(_portable.Missing):
                    found[name] = _portable.from_json(name, self._file[name], {})
        if settings.get("policy_kwargs") and "policy_kwargs" in given:
            found = {
                name: value
                for name, value in found.items()
                if name not in ("dueling", "noisy", "n_quantiles")
            }
        return {name: value for name, value in found.items() if name in fields and name not in given}

    def spaces(self) -> tuple[Space, Space]:
        return self._act.observation_space, self._act.action_space

    def about(self) -> dict[str, Any]:
        """What still holds of the saved policy: which logs it has seen."""
        return {"logs": self._act.origin.about().get("logs", [])}

    def apply(self, run: Run, act: ActWrapper) -> None:
        """Give ``run`` the saved policy, and any critic that fits. ``act`` is the run's own."""
        saved, algorithm = self._act.acting, run.algorithm
        theirs, ours = (
            (saved.observations.space, saved.actions.space),
            (act.observation_space, act.action_space),
        )
        layouts = [
            [(leaf.path, leaf.shape) for leaf in each.observations.leaves] for each in (saved, act.acting)
        ]
        if layouts[0] != layouts[1] or theirs[1] != ours[1]:
            raise self._misfit(
                f"its spaces are {theirs[0]} and {theirs[1]}, but the env's are {ours[0]} and {ours[1]}"
            )
        weights, variables = [each.numpy() for each in saved.variables], algorithm.policy.variables
        shapes = [[tuple(each.shape) for each in side] for side in (weights, variables)]
        if shapes[0] != shapes[1]:
            raise self._misfit(
                f"its weights have the shapes {shapes[0]}, but this model's policy has {shapes[1]}. Give the model "
                "the same network and history"
            )
        algorithm.set_parameters(self._other_parameters(algorithm.get_parameters()), exact_match=False)
        for variable, weight in zip(variables, weights, strict=True):
            variable.assign(weight)
        for target in algorithm.targets.values():
            target.follow(1.0)
        self._take_statistics(run)
        self._require_same_actions(act)

    def _take_statistics(self, run: Run) -> None:
        """Those of a ``VecNormalize`` go into the run's own, or if it has none, into its policy's scaling."""
        saved = self._act.acting
        if run.normalizer and saved.normalizer and run.normalizer.is_fresh():
            run.normalizer.take_statistics(saved.normalizer.describe())
        if not run.scaling:
            return
        own, maps = saved.scaling.features if saved.scaling else {}, saved.standardizations()
        count = max(self._act.origin.about().get("steps", 1), 1)
        for leaf, scale in run.scaling.features.items():
            if run.normalizer and leaf in run.normalizer.scales():
                scale.leave_raw()
            elif leaf in own and not (saved.normalizer or saved.wrapper_normalizer):
                scale.set_parameters(own[leaf].get_parameters())
            elif leaf in maps:
                mean, std = maps[leaf]
                scale.set_parameters({"mean": mean, "variance": std**2, "count": count, "raw": 0 * std})
            else:
                scale.leave_raw()
        if saved.scaling:
            run.scaling.values.set_parameters(saved.scaling.values.get_parameters())
        else:
            run.scaling.values.leave_raw()

    def _other_parameters(self, own: Mapping[str, Array]) -> dict[str, Array]:
        """Those of a model's file, for each network of which all weights fit."""
        saved = self._file["saved"]["learner"]["algorithm"]["parameters"] if "saved" in self._file else {}
        misfits = {
            name.partition("/")[0]
            for name in own
            if name not in saved or saved[name].shape != own[name].shape
        }
        return {
            name: saved[name]
            for name in own
            if name.partition("/")[0] not in misfits and not name.startswith(PREFIX)
        }

    def _require_same_actions(self, act: ActWrapper) -> None:
        probes = typical(self._act.acting, _PROBES)
        wanted, found = self._act.greedy_outputs(probes), act.greedy_outputs(probes)
        for name in wanted.keys() & found.keys() - {"next_state"}:
            if np.isclose(wanted[name], found[name], 0.02, 0.02 * np.ptp(wanted[name])).mean() < 0.95:
                raise self._misfit(
                    "with its weights this model acts differently, so their activations or their scaling differ"
                )

    def _misfit(self, reason: str) -> UsageError:
        return UsageError(f"Training cannot start from {self._name}: {reason}.")
