"""Our classes that have moved, which stored settings and copies of conf/ may still name."""

from typing import Any

_PACKAGE = "aptevs_flwr."
# For each module that stored settings may name, where it now is.
_MOVED = {
    "learning.attacks": "learning.transforms.attacks",
    "learning.compression": "learning.transforms.compression",
    "learning.corrections": "learning.transforms.corrections",
    "learning.judging": "learning.evaluation.base",
    "learning.models": "learning.models.networks",
    "learning.privacy": "learning.transforms.privacy",
    "learning.reference_models": "learning.models.reference",
}


def with_moved_targets(value: Any) -> Any:
    """Any settings, with today's name for each class of ours that has moved."""
    if isinstance(value, dict):
        return {key: with_moved_targets(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(with_moved_targets, value))
    if isinstance(value, str) and value.startswith(_PACKAGE):
        module, _, name = value.removeprefix(_PACKAGE).rpartition(".")
        home = _MOVED.get(module)
        return f"{_PACKAGE}{home}.{name}" if home else value
    return value
