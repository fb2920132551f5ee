"""Models to and from files. docs/formats.md describes them."""

from __future__ import annotations

import inspect
import os
import pickle
import platform
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import cloudpickle as _cloudpickle
import keras
import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import refuse_unknown
from tf2rl_offpolicy._spaces import space_from_json, space_to_json
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.models import _portable
from tf2rl_offpolicy.models._acting import ActingModel
from tf2rl_offpolicy.networks._architecture import normal_policy_kwargs
from tf2rl_offpolicy.serving._assets import versions
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import find_model, read_model
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.state._tree import State

_LEFT_OUT = ("policy", "device", "env", "eval_env", "replay_buffer", "rollout_buffer", "_vec_normalize_env")
# The first is saved as "policy_class". The second needs the id that the constructor was given.
_NOT_SAVED = ("policy", "create_eval_env")
_SPACES = ("observation_space", "action_space")
_HEAD = (
    "format",
    "version",
    "written_by",
    "algorithm",
    "policy_class",
    "num_timesteps",
    "saved",
    "act",
    *_SPACES,
)


class SavableModel(ActingModel):
    def excluded_save_params(self) -> list[str]:
        """What ``save`` leaves out unless it is in ``include``. A subclass may add to it."""
        return self._excluded_save_params()

    def _excluded_save_params(self) -> list[str]:
        """The same hook, under the name that it has in Stable-Baselines3."""
        return list(_LEFT_OUT)

    def stateful_save_params(self) -> list[str]:
        """For a subclass: its attributes that are Keras models, or have ``get_state`` and ``set_state``."""
        return []

    def save(
        self,
        path: _archive.File,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
        *,
        cloudpickle: bool = False,
    ) -> None:
        """Write settings, weights, optimisers, counters and the normaliser to one zip file.

        A path with no extension gets ``.zip``. ``exclude`` and ``include`` name settings and attributes, and
        ``include`` wins. Your own code (schedules, layers) is stored only with ``cloudpickle=True``.
        """
        exclude, include = (
            [each] if isinstance(each, str) else list(each or ()) for each in (exclude, include)
        )
        data, code = self._file_state(exclude, include)
        saved = data["saved"]
        if cloudpickle:
            saved["pickle"] = np.frombuffer(_pickled(code), np.uint8) if code else None
        elif lost := code.keys() & set(include):
            raise UsageError(f"{lost.pop()} is not plain data, so including it needs cloudpickle=True.")
        else:
            _warn_of_code({**data, **saved["attributes"]}, code)
        saved["learner"] = self._learner.get_state()  # After `act`, whose first use adds a stream.
        saved["learner"]["clock"]["steps"] = data["num_timesteps"]
        if "replay_buffer" in include or "replay_buffer" not in (*self.excluded_save_params(), *exclude):
            saved["replay"] = self._learner.experience.buffer.get_state()
        _archive.write(_archive.with_zip_suffix(path), "model", data)

    def _file_state(
        self, exclude: Sequence[str] = (), include: Sequence[str] = ()
    ) -> tuple[State, dict[str, Any]]:
        """A model's file without the learner's state and replay, and the user's code that it can only name."""
        stateful, learner = self.stateful_save_params(), self._learner
        own = {
            name: value
            for name, value in vars(self).items()
            if (name in include or not name.startswith("_")) and name not in (*stateful, *_SPACES)
        }
        settings = {name: value for name, value in self._config.as_dict().items() if name not in _NOT_SAVED}
        known = {*own, *settings, *self.excluded_save_params(), *_SPACES, "num_timesteps"}
        for name in {*exclude, *include} - known:
            if not hasattr(self, name):
                raise UsageError(f"The model has no {name!r} to exclude or include. {suggest(name, known)}")
        left_out = {*self.excluded_save_params(), *exclude} - set(include)
        if "env" not in left_out:
            own["env"] = self._env

        code: dict[str, Any] = {}
        made = learner.algorithm.architecture.made
        data = {
            name: _portable.to_json(name, value, made, code)
            for name, value in settings.items()
            if name not in left_out
        }
        for name in self._missing.keys() - left_out:
            data[name] = _portable.missing_marker(self._missing[name])
        attributes = {
            name: _portable.attribute_to_json(name, value, code)
            for name, value in own.items()
            if name not in left_out
        }
        try:
            act = self.act.get_state()
        except UsageError as problem:  # The model itself can still be loaded, given its code.
            act = {"problem": str(problem)}
        saved = {
            "learner": None,
            "normalizer": self._normalizer.describe() if self._normalizer else None,
            "replay": None,
            "about": self._about(),
            "attributes": attributes,
            "stateful": {name: _state_of(getattr(self, name)) for name in stateful if name not in exclude},
            "pickle": None,
        }
        spaces = {name: space_to_json(getattr(self, name)) for name in _SPACES if name not in left_out}
        head = {
            "algorithm": self._name,
            "policy_class": self._config.policy,
            "num_timesteps": 0 if "num_timesteps" in left_out else learner.clock.steps,
        }
        return {**head, **spaces, **data, "saved": saved, "act": act}, code

    @classmethod
    def load(
        cls,
        path: _archive.File | None = None,
        env: Any = None,
        device: str | None = None,
        custom_objects: Mapping[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        trusted: bool = False,
        load_path: _archive.File | None = None,
        **settings: Any,
    ) -> Self:
        """Load from ``path``, or else from ``path + ".zip"``. Further keywords override the saved settings.

        ``custom_objects`` supplies your own code: by the name of its setting (``"learning_rate"``,
        ``"encoder"``), or a Keras layer by its class name. ``trusted=True`` instead unpickles what
        ``save(cloudpickle=True)`` stored, which can run any code, so use it only on files that you trust.
        """
        if (path is None) == (load_path is None):
            raise TypeError("load needs one path.")
        file = find_model(path if load_path is None else load_path)  # type: ignore[arg-type]
        refuse_unknown(cls._name, settings, cls._algorithm_class.config_class.fields())
        data = read_model(file)
        if print_system_info:
            print(f"Saved by tf2rl_offpolicy {data.get('written_by')}. Loaded by {_system_info()}.")
        overrides = {**settings, **({"device": device} if device else {})}
        with_eval_env = overrides.pop("create_eval_env", False)
        with _archive.blaming(file):
            model, attributes = cls._from_data(data, overrides, custom_objects or {}, trusted)
        included = attributes.pop("env", None)
        vars(model).update(attributes)
        if with_eval_env:
            model._create_eval_env(env)
            model._learner.reconfigure({"create_eval_env": True})
        if env is not None or included is not None:
            model.set_env(included if env is None else env, force_reset)
        if replay := data["saved"]["replay"]:
            with _archive.blaming(file):
                model._set_replay(replay, overrides.get("buffer_size"))
        for name, what in model._missing.items():
            warnings.warn(
                f"{_archive.name_of(file)} can act, but not train: {_portable.Missing(name=name, what=what)}",
                stacklevel=2,
            )
        return model

    @classmethod
    def _from_data(
        cls, data: State, overrides: dict[str, Any], custom_objects: Mapping[str, Any], trusted: bool
    ) -> tuple[Self, dict[str, Any]]:
        if data["algorithm"] != cls._name:
            raise UsageError(f"it holds a {data['algorithm']} model. Load it with {data['algorithm']}.load.")
        saved = data["saved"]
        supplied = dict(custom_objects)
        if trusted and saved["pickle"] is not None:
            supplied = {**pickle.loads(saved["pickle"].tobytes()), **supplied}
        if "policy_kwargs" in data and (given := overrides.pop("policy_kwargs", None)) is not None:
            supplied.update(_own_code(given, data["policy_kwargs"]))

        settings, missing = {}, {}
        for name, value in data.items():
            if name not in _HEAD and name not in overrides:
                try:
                    settings[name] = _portable.from_json(name, value, supplied)
                except _portable.Missing as problem:
                    if name == "policy_kwargs":
                        raise
                    missing[name] = problem.what
        if "replay_buffer_class" in missing:
            settings.pop("replay_buffer_kwargs", None)
        fields = cls._algorithm_class.config_class.fields().keys() - {*_NOT_SAVED}
        overrides = {**{name: custom_objects[name] for name in fields & custom_objects.keys()}, **overrides}
        settings = cls._algorithm_class.config_class.without_idle({**settings, **overrides}, overrides)
        spaces: dict[str, Any] = {
            name: supplied[name] if name in supplied else space_from_json(data[name]) for name in _SPACES
        }
        attributes = {}
        for name, value in saved["attributes"].items():
            try:
                attributes[name] = _portable.attribute_from_json(name, value, supplied)
            except _portable.Missing as problem:
                warnings.warn(f"The model is loaded without an attribute: {problem}", stacklevel=3)
        model = cls._construct(
            {"policy": data["policy_class"], "create_eval_env": False, **spaces, **settings}
        )
        model._missing, model._saved_about = missing, saved["about"]
        if not model._is_set_up:
            vars(model).update({name: value for name, value in attributes.items() if name != "env"})
            model.setup_model()

        learner, state = model._learner, saved["learner"]
        learner.set_state(
            {**state, "algorithm": model._reconcile(state["algorithm"], data, overrides), "owed": 0}
        )
        learner.clock.horizon = model._config.schedule_timesteps or learner.clock.horizon
        learner.episodes.open(0)  # Those that were open stayed behind, with the env.
        if "seed" in overrides:
            learner.streams.reseed(overrides["seed"])
        if saved["normalizer"]:
            normalizer = Normalizer.from_description(saved["normalizer"])
            learner.attach(
                normalizer,
                {},
                normalizer.raw_observations.space if normalizer.norm_obs else model.observation_space,
            )
        for name, each in saved["stateful"].items():
            if not hasattr(model, name):
                raise UsageError(f"it has a part {name!r}. Load it with the subclass that saved it.")
            _restore(getattr(model, name), each)
        return model, attributes

    @classmethod
    def _construct(cls, settings: dict[str, Any]) -> Self:
        """A subclass's constructor may take fewer settings than were saved, so they go past it."""
        model = cls.__new__(cls)
        model._loaded, signature = settings, inspect.signature(cls.__init__)
        defers = any(
            each.kind is each.VAR_KEYWORD or name == "_init_setup_model"
            for name, each in signature.parameters.items()
        )
        try:
            call = signature.bind(
                model, settings["policy"], None, **({"_init_setup_model": False} if defers else {})
            )
        except TypeError as error:
            raise UsageError(
                f"{cls.__name__}(policy, env) must be a valid call, but is not: {error}."
            ) from None
        cls.__init__(*call.args, **call.kwargs)
        return model

    def _reconcile(self, state: State, data: State, overrides: Mapping[str, Any]) -> State:
        """The algorithm's saved state, less what ``overrides`` replace."""
        return state

    def load_parameters(self, load_path_or_dict: Any, exact_match: bool = True) -> None:
        """Set weights from ``get_parameters()``'s dict or a saved model: all that are given, or none."""
        if isinstance(load_path_or_dict, Mapping):
            self._learner.algorithm.set_parameters(load_path_or_dict, exact_match)
            return
        file = find_model(load_path_or_dict)
        data = read_model(file)
        with _archive.blaming(file):
            self._learner.algorithm.set_parameters(
                data["saved"]["learner"]["algorithm"]["parameters"], exact_match
            )

    set_parameters = load_parameters

    def save_replay_buffer(self, path: _archive.File) -> None:
        """Write replay, with its priorities. A path with no extension gets ``.zip``."""
        if isinstance(path, (str, os.PathLike)) and local(path).is_dir():
            raise UsageError(f"{os.fspath(path)} is a folder. Name the file to write.")
        _archive.write(_archive.with_zip_suffix(path), "replay", self._learner.experience.buffer.get_state())

    def load_replay_buffer(self, path: _archive.File) -> None:
        """Replace replay by a saved one, of the saved size."""
        self._require_idle("load_replay_buffer")
        file = _archive.find(path)
        state = _archive.read(file, "replay")
        with _archive.blaming(file):
            self._set_replay(state)

    def _set_replay(self, state: State, size: int | None = None) -> None:
        buffer = self._learner.new_buffer(size or state["size"])
        buffer.set_state(state)
        self._learner.use_buffer(buffer)
        self._learner.reconfigure({"buffer_size": buffer.buffer_size})


def _warn_of_code(stored: Mapping[str, Any], code: Mapping[str, Any]) -> None:
    """Say what a file holds only by name, while the model that has it is still there."""
    everything = {**stored, **stored.get("policy_kwargs", {})}
    if names := [name for name in code if _portable.is_name_only(everything.get(name))]:
        warnings.warn(
            f"The file will not hold {' or '.join(names)}, which is your own code. load then needs "
            f"custom_objects={{{names[0]!r}: ...}} to go on training. Or save with cloudpickle=True.",
            stacklevel=3,
        )


def _own_code(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """The code among ``policy_kwargs`` that were passed to ``load``. All else must be as it was saved."""
    code: dict[str, Any] = {}
    plain = _portable.to_json("policy_kwargs", normal_policy_kwargs(given), {}, code)
    if plain.keys() != stored.keys() or any(plain[key] != stored[key] for key in plain.keys() - code.keys()):
        shown = {key: "..." if key in _portable.OWN_MODELS else value for key, value in stored.items()}
        raise UsageError(f"it was saved with policy_kwargs={shown}, and its weights do not fit {given}.")
    return code


def _system_info() -> str:
    packages = ", ".join(f"{name} {version}" for name, version in versions().items())
    return f"{packages} on {platform.platform()}"


def _pickled(code: Mapping[str, Any]) -> bytes:
    for name, value in code.items():
        try:
            _cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"{name} cannot be pickled ({error}). Put it in exclude.") from error
    return _cloudpickle.dumps(code)


def _state_of(thing: Any) -> Any:
    return thing.get_weights() if isinstance(thing, keras.Layer) else thing.get_state()


def _restore(thing: Any, state: Any) -> None:
    (thing.set_weights if isinstance(thing, keras.Layer) else thing.set_state)(state)
