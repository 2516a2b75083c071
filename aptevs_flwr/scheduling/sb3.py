"""Reads a PPO or A2C model of Stable-Baselines3, whose own `load` would unpickle the file."""

import hashlib
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces

from aptevs_flwr.support.errors import InputError


def _widths(weights: dict[str, torch.Tensor], net: str) -> list[int]:
    layers = (key for key in weights if re.fullmatch(rf"mlp_extractor\.{net}\.\d+\.bias", key))
    return [len(weights[key]) for key in layers]


class StoredPolicy:
    """Call it with an observation, and it returns the likeliest action."""

    def __init__(self, path: Path, seen: spaces.Space, actions: spaces.Space) -> None:
        try:
            from stable_baselines3.common import policies
        except ImportError:
            raise InputError("scheduler.sb3_file needs pip install 'aptevs-flwr[rl]'") from None
        name = f"scheduler.sb3_file: {path}"
        try:
            data = path.read_bytes()
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                options = json.loads(archive.read("data"))["policy_kwargs"]
                weights = torch.load(
                    io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True
                )
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, pickle.UnpicklingError):
            raise InputError(f"{name} is no saved model of Stable-Baselines3") from None
        # Beside its pickle, the file holds each option as text.
        activation = re.fullmatch(
            r"<class 'torch\.nn\.modules\.activation\.(\w+)'>",
            options.get("activation_fn", "") or str(torch.nn.Tanh),
        )
        if not activation or {"features_extractor_class", "squash_output"} & set(options):
            raise InputError(f"{name} needs code of its own; load it in your Agent's policy method")
        is_dict = isinstance(seen, spaces.Dict)
        kind: Any = policies.MultiInputActorCriticPolicy if is_dict else policies.ActorCriticPolicy
        layers = {"pi": _widths(weights, "policy_net"), "vf": _widths(weights, "value_net")}
        with torch.random.fork_rng(devices=[]):
            self._network = kind(
                seen, actions, lambda _: 0.0, layers, getattr(torch.nn, activation[1])
            )
        try:
            self._network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(f"{name} is no PPO or A2C policy from {seen} to {actions}") from None
        self.digest = hashlib.sha256(data).hexdigest()

    def __call__(self, seen: Any) -> Any:
        return self._network.predict(seen, deterministic=True)[0]
