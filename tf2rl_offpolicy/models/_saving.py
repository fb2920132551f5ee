"""What a model's file has beside its trainer: a subclass's own attributes and parts, and pickled code.

``model`` is an ``OffPolicyAlgorithm`` throughout.
"""

from __future__ import annotations

import pickle
import platform
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cloudpickle
import keras
import numpy as np

from tf2rl_offpolicy import _registry
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy.serving._assets import versions
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _model_file, _portable
from tf2rl_offpolicy.trainer._model_file import SPACES, UNSAVED_SETTINGS

LEFT_OUT = ("policy", "device", "env", "eval_env", "replay_buffer", "rollout_buffer", "_vec_normalize_env")


def save(
    model: Any,
    path: _archive.File,
    exclude: Iterable[str] | None,
    include: Iterable[str] | None,
    with_code: bool,
) -> None:
    exclude, include = ([each] if isinstance(each, str) else list(each or ()) for each in (exclude, include))
    data, code = describe(model, exclude, include)
    saved, run = data["saved"], model.trainer.run
    if with_code:
        saved["pickle"] = np.frombuffer(_pickled(code), np.uint8) if code else None
    elif lost := code.keys() & set(include):
        raise UsageError(f"{lost.pop()} is not plain data, so including it needs cloudpickle=True.")
    else:
        _warn_of_code({**data, **saved["attributes"]}, code)
    saved["learner"] = run.get_state()  # After `describe`, which may start a random stream.
    saved["learner"]["clock"]["steps"] = data["num_timesteps"]
    if "replay_buffer" in include or "replay_buffer" not in (*model.excluded_save_params(), *exclude):
        saved["replay"] = run.replay.buffer.get_state()
    _archive.write(_archive.with_zip_suffix(path), "model", data)


def describe(
    model: Any, exclude: Sequence[str] = (), include: Sequence[str] = ()
) -> tuple[State, dict[str, Any]]:
    """As ``_model_file.describe``, with the model's own attributes and parts."""
    stateful, trainer = model.stateful_save_params(), model.trainer
    attributes = {
        name: value
        for name, value in vars(model).items()
        if (name in include or not name.startswith("_")) and name not in (*stateful, *SPACES)
    }
    attributes.update(env=trainer.env, eval_env=trainer.eval_env)
    known = {*attributes, *trainer.config.fields(), *model.excluded_save_params(), *SPACES, "num_timesteps"}
    for name in {*exclude, *include} - known:
        if not hasattr(model, name):
            raise UsageError(f"The model has no {name!r} to exclude or include. {suggest(name, known)}")
    left_out = {*model.excluded_save_params(), *exclude} - set(include)
    data, code = _model_file.describe(trainer, left_out)
    data["saved"]["attributes"] = {
        name: _portable.attribute_to_json(name, value, code)
        for name, value in attributes.items()
        if name not in left_out
    }
    data["saved"]["stateful"] = {
        name: _state_of(getattr(model, name)) for name in stateful if name not in exclude
    }
    return data, code


class Contents:
    """A model's file as it is to be loaded: first ``settings`` make the model, and then ``restore`` fills it."""

    def __init__(
        self,
        name: str,
        data: State,
        overrides: Mapping[str, Any],
        custom_objects: Mapping[str, Any],
        trusted: bool,
    ) -> None:
        if data["algorithm"] != name:
            raise UsageError(f"it holds a {data['algorithm']} model. Load it with {data['algorithm']}.load.")
        saved, supplied = data["saved"], dict(custom_objects)
        if trusted and saved["pickle"] is not None:
            supplied = {**pickle.loads(saved["pickle"].tobytes()), **supplied}
        fields = _registry.algorithm_class(name).config_class.fields().keys() - {*UNSAVED_SETTINGS}
        self._data = data
        self._overrides = {
            **{key: custom_objects[key] for key in fields & custom_objects.keys()},
            **overrides,
        }
        self.settings, self._missing = _model_file.settings_in(data, self._overrides, supplied)
        self._attributes = {}
        for key, value in saved["attributes"].items():
            try:
                self._attributes[key] = _portable.attribute_from_json(key, value, supplied)
            except _portable.Missing as problem:
                warnings.warn(f"The model is loaded without an attribute: {problem}", stacklevel=3)
        self.env, self._eval_env = self._attributes.pop("env", None), self._attributes.pop("eval_env", None)

    def restore(self, model: Any) -> None:
        trainer, saved = model.trainer, self._data["saved"]
        trainer.missing, trainer.saved_about, trainer.eval_env = self._missing, saved["about"], self._eval_env
        if not trainer.is_set_up:
            vars(model).update(self._attributes)  # A subclass may build its parts from them.
            model.setup_model()
        _model_file.restore(trainer, self._data, self._overrides)
        for name, state in saved["stateful"].items():
            if not hasattr(model, name):
                raise UsageError(f"it has a part {name!r}. Load it with the subclass that saved it.")
            part = getattr(model, name)
            (part.set_weights if isinstance(part, keras.Layer) else part.set_state)(state)
        vars(model).update(self._attributes)  # Setting up may have given them their first values again.


def _warn_of_code(stored: Mapping[str, Any], code: Mapping[str, Any]) -> None:
    """Say what a file holds only by name, while the model that has it is still there."""
    everything = {**stored, **stored.get("policy_kwargs", {})}
    if names := [name for name in code if _portable.is_name_only(everything.get(name))]:
        warnings.warn(
            f"The file will not hold {' or '.join(names)}, which is your own code. load then needs "
            f"custom_objects={{{names[0]!r}: ...}} to go on training. Or save with cloudpickle=True.",
            stacklevel=4,
        )


def system_info() -> str:
    packages = ", ".join(f"{name} {version}" for name, version in versions().items())
    return f"{packages} on {platform.platform()}"


def _pickled(code: Mapping[str, Any]) -> bytes:
    for name, value in code.items():
        try:
            cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"{name} cannot be pickled ({error}). Put it in exclude.") from error
    return cloudpickle.dumps(code)


def _state_of(thing: Any) -> Any:
    return thing.get_weights() if isinstance(thing, keras.Layer) else thing.get_state()
