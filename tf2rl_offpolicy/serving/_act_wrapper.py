"""A trained policy as a function, which can be saved, loaded and exported by itself."""

from __future__ import annotations

import dataclasses
import functools
import io
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, number, path, text
from tf2rl_offpolicy._spaces import Array, Leaves, Space
from tf2rl_offpolicy.networks._calls import resolve_device
from tf2rl_offpolicy.networks._parameter_noise import ParameterNoise
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.serving import _export
from tf2rl_offpolicy.serving._acting import Acting, checked_leaves, checked_state
from tf2rl_offpolicy.serving._caller import ActingCaller
from tf2rl_offpolicy.serving._graph_file import acting_from_state, acting_to_state
from tf2rl_offpolicy.serving._verification import probes
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import find_model, read_model
from tf2rl_offpolicy.state._files import PathLike, local


@dataclasses.dataclass
class Origin:
    """What an ``ActWrapper`` takes from the model behind it, or from its file."""

    explorer: Policy | types.SimpleNamespace  # Its attribute `exploration` is ε, or the scale of the noise.
    rng: np.random.Generator
    noise: Callable[[], dict[str, Any] | None]  # Parameter noise: chosen weights, scale and threshold.
    about: Callable[[], dict[str, Any]]  # For the manifest of an export.
    folder: Callable[[], str | None] = lambda: None  # Where `save` writes by default.
    seen: Callable[[int], Leaves | None] = lambda count: None  # Draws observations from training.


class ActWrapper:
    """Maps raw observations to actions in env units.

    Get one from ``DeepqLearner.run()``, ``model.act`` or ``ActWrapper.load``. A model's own follows its
    training; a loaded one needs no env and no ``q_func``.

    It has an ``observation_space`` and an ``action_space``, and it pickles.
    """

    takes_raw_observations = True  # Read by `evaluate_policy`, which then does not normalise.

    def __init__(self, acting: Acting, origin: Origin) -> None:
        self.acting, self.origin = acting, origin
        self._greedy, self._sample = ActingCaller(acting, "greedy"), ActingCaller(acting, "sample")
        # With parameter noise, the wrapper has an ε of its own: the model's ε only sets the threshold.
        noise = origin.noise()
        own_explorer = noise and types.SimpleNamespace(exploration=noise.get("eps", 0.0))
        self._explorer = own_explorer or origin.explorer
        self._applied_noise: dict[str, Any] | None = None  # The last `origin.noise()` that was applied.

    @property
    def observation_space(self) -> Space:
        return self.acting.observations.space

    @property
    def action_space(self) -> Space:
        return self.acting.actions.space

    @property
    def has_wrapper_statistics(self) -> bool:
        return self.acting.wrapper_normalizer is not None

    @property
    def eps(self) -> float:
        """The stored ε. For TD3 and DDPG it is the scale of the noise; SAC has no use for it."""
        return float(self._explorer.exploration)

    def __call__(
        self,
        ob: Any,
        stochastic: bool = True,
        update_eps: float = -1,
        *,
        reset: bool = False,
        update_param_noise_threshold: float | bool = False,
        update_param_noise_scale: bool = False,
    ) -> Any:
        """The actions for a batch of observations, or the action for a single one.

        A DQN with ``param_noise=True`` explores with a perturbed copy of its network, and its ``eps`` is 0 until you
        set it.

        Args:
            stochastic: Explore as an export's ``sample`` does. False is greedy.
            update_eps: 0 or more replaces ``eps`` first. SAC, TQC and CrossQ refuse it.
            reset: Draw new parameter noise, as at the start of an episode.
            update_param_noise_threshold: If it is 0 or more, the KL divergence to aim at.
            update_param_noise_scale: Move the noise's scale by 1% towards that divergence, on these observations.
        """
        if self.acting.state_size:
            raise UsageError(
                "This policy has history, which a call of it alone cannot keep. Write "
                "action, state = act.predict(observation, state), with state=None at an episode's start."
            )
        leaves, single = self._leaves(ob)
        inputs = self.acting.normalize(leaves)
        if update_eps != -1 and (eps := checked("update_eps", _as_number(update_eps), number(most=1))) >= 0:
            if not self.acting.adjustable:
                raise UsageError(
                    "This policy has no ε: it samples from its distribution. Leave update_eps out."
                )
            self._explorer.exploration = eps
        if reset or update_param_noise_scale or update_param_noise_threshold is not False:
            self._steer_noise(inputs, reset, update_param_noise_threshold, update_param_noise_scale)
        if not stochastic:
            actions = self._greedy(inputs)[0]
        elif noise := self._current_noise():
            explores = self.origin.rng.random(len(inputs[0])) < self.eps
            actions = noise.choices(inputs)
            if explores.any():
                actions = np.where(explores, self._draw(inputs, 1.0)[0], actions)
        else:
            actions = self._draw(inputs, self._explorer.exploration)[0]
        return self._for_caller(actions, single)

    def _for_caller(self, chosen: Array, single: bool) -> Any:
        """Actions in env units, in memory of their own."""
        actions = self.acting.actions
        return actions.row(actions.to_env(chosen), 0) if single else actions.to_env(np.array(chosen))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Array | None]:
        """The action or the batch of actions, and with history the ``state`` to pass with the next observation."""
        if not self.acting.state_size:
            checked_state(state, episode_start, 0, 0)
            return self(observation, stochastic=not deterministic), None
        leaves, single = self._leaves(observation)
        inputs = self.graph_inputs(leaves, state, episode_start)
        results = self._greedy(inputs) if deterministic else self._draw(inputs, self._explorer.exploration)
        return self._for_caller(results[0], single), np.array(results[-1][0] if single else results[-1])

    def save(self, path: _archive.File | None = None) -> None:
        """Write the acting graph and weights under exactly this name, or to ``model`` in the log folder."""
        if path is None:
            folder = self.origin.folder()
            if folder is None:
                raise UsageError("There is no log folder to save into. Pass a path: act.save('model.zip').")
            path = Path(folder, "model")
        _archive.write(path, "act", self.get_state())

    @classmethod
    def load(cls, path: _archive.File, device: str = "cpu") -> ActWrapper:
        """Load what ``save`` wrote, or the acting part of a saved model or a checkpoint. No code is run."""
        device = resolve_device(checked("device", device, text))
        path = find_model(path)
        state = read_model(path, ("act", "model"))
        with _archive.blaming(path):
            state = state["act"] if state["format"] == "model" else state
            if "problem" in state:
                raise UsageError(state["problem"])
            explorer = types.SimpleNamespace(exploration=float(state["exploration"]))
            origin = Origin(
                explorer, np.random.default_rng(state["seed"]), lambda: state["noise"], lambda: state["about"]
            )
            act = cls(acting_from_state(state, device), origin)
            act.greedy_outputs(probes(act.acting.observations, 1))  # A graph that cannot run fails here.
            return act

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what ``save`` writes, so the copy no longer follows training."""
        self.save(file := io.BytesIO())
        return ActWrapper.load, (file,)

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Write ``directory/<n>/`` with the next free ``n``, and return the path that a runtime loads.

        That is the folder itself for ``"saved_model"``, and the file in it for ``"tflite"`` and ``"onnx"``.
        ``force`` writes an export that clients must call in another way than the folder's last one.
        """
        origin, folder = self.origin, local(checked("directory", directory, path))
        exploration, force = float(origin.explorer.exploration), checked("force", force, flag)
        return _export.export(self.acting, exploration, origin.about(), origin.seen, folder, format, force)

    def get_state(self) -> dict[str, Any]:
        return {
            **acting_to_state(self.acting),
            "exploration": float(self.origin.explorer.exploration),
            "seed": self.origin.rng.bit_generator.state["state"]["state"],
            "noise": self._noise_state(),
            "about": self.origin.about(),
        }

    def _noise_state(self) -> dict[str, Any] | None:
        state = self.origin.noise()
        if state and state == self._applied_noise and self._noise:
            state = {**state, "scale": self._noise.scale, "threshold": self._noise.threshold}
        return state and {**state, "eps": self.eps}

    def _leaves(self, observation: Any) -> tuple[Leaves, bool]:
        return checked_leaves(self.acting.observations, observation)

    def graph_inputs(self, leaves: Leaves, state: Any = None, episode_start: Any = None) -> Leaves:
        acting = self.acting
        return *acting.normalize(leaves), *checked_state(
            state, episode_start, acting.state_size, len(leaves[0])
        )

    def greedy_outputs(self, leaves: Leaves, state: Any = None) -> dict[str, Array]:
        """The outputs of an export's ``serving_default``."""
        action, *rest = self._greedy(self.graph_inputs(leaves, state))
        return self.acting.named(self.acting.actions.parts_in_env_units(action), rest)

    def _draw(self, inputs: Leaves, exploration: float) -> list[Array]:
        uniform = self.origin.rng.random((len(inputs[0]), self.acting.randoms), np.float32)
        return self._sample([*inputs, uniform, exploration])

    @functools.cached_property
    def _noise(self) -> ParameterNoise | None:
        """A perturbed copy of the wrapper's own, so that calling it never disturbs training."""
        acting, state = self.acting, self.origin.noise()
        if not state:
            return None
        index = acting.outputs.index("q_values")
        return ParameterNoise(
            lambda weights, inputs: acting.greedy(*weights, *inputs)[index],
            *(acting.variables, state["chosen"], acting.specs, acting.device, self.origin.rng),
            follow=True,
            choose=lambda weights, inputs: acting.greedy(*weights, *inputs)[0],
        )

    def _current_noise(self) -> ParameterNoise | None:
        """The perturbed copy. It is redrawn, with training's scale and threshold, whenever those have changed."""
        noise = self._noise
        if noise and (state := self.origin.noise()) and state != self._applied_noise:
            noise.scale, noise.threshold, self._applied_noise = state["scale"], state["threshold"], state
            noise.drop_copy()
        return noise

    def _steer_noise(self, inputs: Leaves, reset: bool, threshold: float | bool, adapt: bool) -> None:
        noise = self._current_noise()
        if not noise:
            raise UsageError(
                "reset and the update_param_noise keywords need a policy trained with param_noise=True."
            )
        if threshold is not False:
            threshold = checked("update_param_noise_threshold", _as_number(threshold), number())
            noise.threshold = threshold if threshold >= 0 else noise.threshold
        if reset:
            noise.drop_copy()
        if adapt:
            noise.adapt(inputs)


def _as_number(value: Any) -> Any:
    """A scalar tensor or array as a Python number. Any other value is returned as it is."""
    return np.asarray(value).item() if getattr(value, "shape", None) == () else value
