"""Edges with models of their own: what they keep, and what they start their next round from."""

from aptevs_flwr.federation.aggregation import weighted_mean
from aptevs_flwr.federation.messages import EdgeMemory, Instruction
from aptevs_flwr.federation.rules.mean import Rule
from aptevs_flwr.learning.models.layout import Weights
from aptevs_flwr.settings.schema import Settings


def kept(memories: dict[int, EdgeMemory], settings: Settings, rule: Rule) -> dict[int, EdgeMemory]:
    """What the store holds of these edges once their round is over."""
    if not (settings.keeps_edge_rule or rule.may_tell_apart):
        return {}
    return {
        edge: EdgeMemory(
            weights=memory.weights if settings.cloud_mixing < 1 else [],
            rule=memory.rule if settings.keeps_edge_rule else None,
        )
        for edge, memory in memories.items()
    }


def resumed(memory: EdgeMemory, from_cloud: Weights, mixing: float) -> EdgeMemory:
    weights = from_cloud
    if memory.weights:
        weights = weighted_mean([from_cloud, memory.weights], [mixing, 1 - mixing])
    return EdgeMemory(weights=weights, rule=memory.rule, is_new_round=True)


def own_models(
    memories: dict[int, EdgeMemory], default: Instruction, rule: Rule, mixing: float
) -> dict[int, Weights]:
    """What each edge would start from now, where that is not the cloud's model."""
    instructions = rule.preview(default, sorted(memories)) if memories else {}
    models = {
        edge: resumed(memories[edge], instructions.get(edge, default).weights, mixing).weights
        for edge in sorted(memories)
    }
    return {edge: model for edge, model in models.items() if model is not default.weights}
