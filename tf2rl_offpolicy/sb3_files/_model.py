"""The zip that a model of Stable-Baselines3 saves: attributes as JSON and pickles, and tensors by PyTorch."""

from __future__ import annotations

import base64
import json
import pickle
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.sb3_files import _torch
from tf2rl_offpolicy.sb3_files._pickles import as_dict, described, name_of, unpickle
from tf2rl_offpolicy.state import _archive

_MOST_TENSOR_BYTES = 2 << 30  # In each file of tensors.
# By the module of the policy's class: the algorithm here. DDPG has TD3's policy, and QR-DQN is a setting of DQN.
_ALGORITHMS = {
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
    "sb3_contrib.qrdqn.policies": "DQN",
    "sb3_contrib.tqc.policies": "TQC",
}


class SavedModel:
    """The contents of such a file. ``tensors`` has those of each ``NAME.pth`` in it, by NAME."""

    def __init__(self, reader: _archive.Reader) -> None:
        self.version = reader.member(_archive.SB3_MARK, 100).decode().strip()
        if not self.version.startswith("2."):
            raise UsageError(
                f"Stable-Baselines3 {self.version} saved it, and only files of 2.x open here. Load and save it "
                "with one of those."
            )
        self._attributes = json.loads(reader.member("data", _archive.MAX_JSON_BYTES))
        policy = self["policy_class"]
        if not name_of(policy, "stable_baselines3", "sb3_contrib") or policy.module not in _ALGORITHMS:
            raise UsageError(
                f"its policy is {described(policy)}. Only the built-in policies of DQN, QR-DQN, SAC, TQC, TD3 and "
                "DDPG can come over."
            )
        self.algorithm = _ALGORITHMS[policy.module]
        self.policy_kwargs = as_dict(self["policy_kwargs"])
        if self.algorithm == "TD3" and self["policy_delay"] == 1 and not self["target_noise_clip"]:
            self.algorithm = "DDPG"
        self.tensors = {
            name.removesuffix(".pth"): _torch.load(reader.member(name, _MOST_TENSOR_BYTES))
            for name in reader.names
            if name.endswith(".pth")
        }

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def __getitem__(self, name: str) -> Any:
        """An attribute of the model. An object comes as a record, and one that no record can stand for as ``...``."""
        value = self._attributes[name]
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        try:
            return unpickle(base64.b64decode(value[":serialized:"]))
        except pickle.UnpicklingError:  # It makes an instance of a class that the pickle itself defines.
            return ...

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._attributes else default
