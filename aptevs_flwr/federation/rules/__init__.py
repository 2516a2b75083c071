"""Aggregation rules: the weighted mean, or any Flower strategy, at either tier."""

from aptevs_flwr.federation.messages import Job
from aptevs_flwr.federation.rules.flower import FlowerRule
from aptevs_flwr.federation.rules.mean import Rule
from aptevs_flwr.learning.models.layout import Weights


def built_rule(key: str, job: Job, weights: Weights, seed: int) -> Rule:
    return FlowerRule(key, job, weights, seed) if getattr(job.settings, key).factory else Rule()
