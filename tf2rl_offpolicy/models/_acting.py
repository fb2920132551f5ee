"""A model's policy in use: ``predict``, ``q_values``, ``act`` and ``export``."""

from __future__ import annotations

import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.envs._wrapper_statistics import pooled
from tf2rl_offpolicy.models._attributes import ModelAttributes
from tf2rl_offpolicy.models._core import env_and_wrappers
from tf2rl_offpolicy.serving._act_wrapper import ActWrapper, Origin
from tf2rl_offpolicy.serving._acting import acting_of, refuse_state
from tf2rl_offpolicy.serving._caller import Caller
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.training._logger import Logger


class ActingModel(ModelAttributes):
    _logger: Logger | None = None
    _saved_about: dict[str, Any] = {}  # noqa: RUF012  # Replaced, never changed.

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        mask: Any = None,
    ) -> tuple[Array, None]:
        """The action in env units for one observation, or the actions for a batch, and None.

        Observations are as ``get_env()`` gives them, so already normalised under ``VecNormalize``; ``act``
        takes raw ones. These policies have no memory: ``state`` must be None, and ``episode_start`` (or
        ``mask``, its earlier name) makes no difference.
        """
        refuse_state(state)
        stochastic = not deterministic and self._learner.algorithm.policy.stochastic
        return self._predictor(observation, stochastic), None

    def q_values(self, observation: Any, action: Any = None) -> Array:
        """A value per action for discrete actions; else the smallest critic's value of ``action``.

        Observations are as for ``predict``, and ``action`` is in env units. Without it, a continuous model
        values its own greedy action.
        """
        actions = self._learner.actions
        leaves, single = self._predictor._leaves(observation)
        if action is None and not actions.discrete:
            action = self._predictor.greedy_outputs(leaves)[0]
        chosen = np.zeros(len(leaves[0]), np.int64) if action is None else actions.from_env(action)
        if len(chosen) != len(leaves[0]):
            raise UsageError(f"There are {len(leaves[0])} observations but {len(chosen)} actions.")
        values, scaling = self._q_values([chosen, *self._learner.scaled(leaves)])[0], self._learner.scaling
        if scaling:
            values = scaling.values.to_env(values)
        if actions.discrete and action is not None:
            values = values[np.arange(len(chosen)), chosen]
        return np.array(values[0] if single else values)

    def action_probability(
        self, observation: Any, state: Any = None, mask: Any = None, actions: Any = None, logp: bool = False
    ) -> Array | None:
        """None with a warning: a mean and a deviation do not describe a squashed or deterministic policy."""
        refuse_state(state)
        if actions is not None:
            raise UsageError(f"{self._name} cannot give the probability of given actions.")
        warnings.warn(
            f"{self._name}'s policy is not a plain Gaussian, so action_probability is None.", stacklevel=2
        )
        return None

    @property
    def act(self) -> ActWrapper:
        """The policy as a function of raw observations. It follows further training."""
        self._learner.follow_wrapper_statistics()
        return self._act_behind(self._learner.wrapper_normalizer)

    def _act_behind(self, wrapper_normalizer: Normalizer | None) -> ActWrapper:
        """With None, it takes observations as the env's own wrappers give them."""
        self._learner.algorithm.follow_changes()
        normalizer, made = self._normalizer, vars(self).setdefault("_acts", {})
        key = (wrapper_normalizer, normalizer, normalizer and normalizer.norm_obs)
        if key not in made:
            made[key] = self._wrapper(normalizer, "act", wrapper_normalizer)
        return made[key]

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Write ``directory/<n>/``, checked against this model, and return the path that a runtime loads.

        That is the folder itself for ``"saved_model"``, and the file in it for ``"tflite"`` and ``"onnx"``.
        ``force`` writes an export that clients must call in another way than the folder's last one.
        """
        return self.act.export(directory, format, force=force)

    @functools.cached_property
    def _predictor(self) -> ActWrapper:
        return self._wrapper(None, "predict")

    @functools.cached_property
    def _q_values(self) -> Caller:
        algorithm, actions = self._learner.algorithm, self._learner.actions
        specs = [tf.TensorSpec((None, *actions.shape), actions.dtype), *self._predictor.acting.specs]
        return Caller(lambda action, *leaves: [algorithm.q_values(leaves, action)], specs, algorithm.device)

    def _wrapper(
        self, normalizer: Normalizer | None, stream: str, wrapper_normalizer: Normalizer | None = None
    ) -> ActWrapper:
        learner, algorithm = self._learner, self._learner.algorithm

        def seen(count: int) -> Leaves | None:
            if wrapper_normalizer or learner._experience is None or not len(learner.experience.buffer):
                return None
            return learner.experience.spread(count).observation

        origin = Origin(
            explorer=algorithm.policy,
            rng=learner.streams[stream],
            noise=algorithm.acting_noise if stream == "act" else lambda: None,
            about=self._about,
            folder=lambda: self._logger.get_dir() if self._logger else None,
            seen=seen,
        )
        return ActWrapper(
            acting_of(algorithm.policy, normalizer, algorithm.device, wrapper_normalizer), origin
        )

    def _about(self) -> dict[str, Any]:
        """For an export's manifest. The caller has to apply ``wrappers_outside`` as training did."""
        about = {"env": None, "wrappers_outside": [], "wrappers": [], **self._saved_about}
        scaling, inside = self._learner.scaling, bool(self._learner.wrapper_normalizer)
        if self._env:
            about["env"], wrappers = env_and_wrappers(self._env)
            outside = [each for each in wrappers if not (inside and each.normalizes)]
            about["wrappers_outside"] = [each.name for each in outside]
            about["wrappers"] = [{"name": each.name, "arguments": each.arguments} for each in outside]
            about["statistics_outside"] = _statistics_outside(self._env)
        return {
            **about,
            "algorithm": self._name,
            "steps": self.num_timesteps,
            "precision": self._config.precision,
            "normalizes_observations": bool(
                inside or (self._normalizer and self._normalizer.norm_obs) or (scaling and scaling.maps())
            ),
            "has_wrapper_statistics": inside,
        }


def _statistics_outside(env: VecEnv) -> dict[str, Any] | None:
    """Those of a ``NormalizeObservation`` that cannot go into the policy, and the wrapper that is why."""
    each_env = env.wrapper_statistics()
    if not each_env or not each_env[0].obstacle:
        return None
    found = pooled(each_env)
    return {"behind": found.obstacle, "mean": found.mean.tolist(), "var": found.var.tolist()}
