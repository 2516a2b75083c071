"""The Flower boundary: typed messages to and from the arrays and the config of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, TypeVar

import numpy as np
from flwr.common import (
    Code,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter

from aptevs_flwr.learning.models.layout import Weights
from aptevs_flwr.support.errors import InputError, RunError, describe

FlowerConfig = dict[str, Scalar]
FlowerReply = tuple[Weights, int, FlowerConfig]
M = TypeVar("M")
_PLAIN = {bool, int, float, str}


class Unreadable(ValueError):
    """A peer's message is not what it should be."""


@dataclass
class _Cargo:
    """What travels beside a message's JSON. Weights that many share travel once."""

    arrays: Weights = field(default_factory=list)
    config: FlowerConfig = field(default_factory=dict)
    _spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    _taken: dict[tuple[int, int], Weights] = field(default_factory=dict)

    def put_arrays(self, weights: Weights) -> tuple[int, int]:
        if id(weights) not in self._spans:
            self._spans[id(weights)] = len(self.arrays), len(self.arrays) + len(weights)
            self.arrays += weights
        return self._spans[id(weights)]

    def take_arrays(self, span: list[int]) -> Weights:
        start, stop = span
        return self._taken.setdefault((start, stop), self.arrays[start:stop])

    def put_blob(self, blob: bytes) -> str:
        self.config[key := f"blob {len(self.config)}"] = blob
        return key

    def take_blob(self, key: str) -> bytes:
        blob = self.config[key]
        if not isinstance(blob, bytes):
            raise ValueError(f"{key} holds no bytes")
        return blob

    def put_values(self, values: dict[str, Any]) -> dict[str, Any]:
        return {k: v if type(v) in _PLAIN else self._put_value(v) for k, v in values.items()}

    def _put_value(self, value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, list | tuple):
            return list(map(self._put_value, value))
        return {"blob": self.put_blob(value)} if isinstance(value, bytes) else value

    def take_values(self, values: dict[str, Any]) -> dict[str, Any]:
        return {k: v if type(v) in _PLAIN else self._take_value(v) for k, v in values.items()}

    def _take_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._take_value, value))
        return self.take_blob(value["blob"]) if isinstance(value, dict) else value


def _carried(put: Callable[[_Cargo, Any], Any], take: Callable[[_Cargo, Any], Any]) -> tuple:
    return (
        PlainValidator(lambda stored, info: take(info.context, stored)),
        PlainSerializer(lambda value, info: put(info.context, value)),
    )


def beside(key: str, write: Callable[[Any], str], read: Callable[[str], Any]) -> tuple:
    """For a field that travels as text under its own key, where it can be read by itself."""

    def put(cargo: _Cargo, value: Any) -> None:
        cargo.config[key] = write(value)

    return _carried(put, lambda cargo, _: read(str(cargo.config[key])))


Arrays = Annotated[Weights, *_carried(_Cargo.put_arrays, _Cargo.take_arrays)]
Blob = Annotated[bytes, *_carried(_Cargo.put_blob, _Cargo.take_blob)]
Values = Annotated[dict[str, Any], *_carried(_Cargo.put_values, _Cargo.take_values)]


class LazyParameters(Parameters):
    """Parameters that are serialised only if they leave the process."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.tensor_type = "numpy.ndarray"

    @cached_property
    def tensors(self) -> list[bytes]:  # type: ignore[override]
        """The arrays as Flower's bytes."""
        return ndarrays_to_parameters(self.weights).tensors


def weights_of(parameters: Parameters) -> Weights:
    """Unreadable arrays come back as none, which then fails the check of shapes."""
    if isinstance(parameters, LazyParameters):
        return parameters.weights
    try:
        return parameters_to_ndarrays(parameters)
    except (ValueError, EOFError, MemoryError):
        return []


def fit_result(weights: Weights, samples: int, metrics: FlowerConfig) -> FitRes:
    return FitRes(Status(Code.OK, ""), LazyParameters(weights), samples, metrics)


@cache
def _adapter(kind: Any) -> TypeAdapter:
    # In a tuple, since a dataclass takes its configuration only from what holds it.
    config = ConfigDict(arbitrary_types_allowed=True, ser_json_inf_nan="constants")
    return TypeAdapter(tuple[kind], config=config)


def encode(message: Any) -> tuple[Weights, FlowerConfig]:
    cargo = _Cargo()
    text = _adapter(message.__class__).dump_json((message,), context=cargo).decode()
    return cargo.arrays, cargo.config | {"message": text}


def decode(kind: Callable[..., M], arrays: Weights, config: FlowerConfig) -> M:
    try:
        cargo = _Cargo(arrays, config)
        return _adapter(kind).validate_json(str(config["message"]), context=cargo)[0]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unreadable(f"an unreadable message ({type(error).__name__})") from error


def as_instruction(message: Any) -> FitIns:
    """The runtimes route by `edge`."""
    arrays, config = encode(message)
    return FitIns(LazyParameters(arrays), config | {"edge": message.context.edge})


def answered(role: str, work: Callable[[], Any]) -> FlowerReply:
    """Flower drops the cause of a client's exception, so it travels as data."""
    try:
        reply = work()
        arrays, metrics = encode(reply)
        return arrays, round(reply.samples), metrics
    except (Exception, SystemExit) as error:
        is_worded = isinstance(error, InputError | RunError)
        cause = str(error) if is_worded else f"{role} failed: {describe(error)}"
        return [], 0, {"error": cause, "bad_input": isinstance(error, InputError)}


def reply_in(result: FitRes, kind: type[M]) -> M:
    """Raises the error that the peer reported, if it did."""
    if "error" in result.metrics:
        error = InputError if result.metrics.get("bad_input") else RunError
        raise error(str(result.metrics["error"]))
    return decode(kind, weights_of(result.parameters), result.metrics)
