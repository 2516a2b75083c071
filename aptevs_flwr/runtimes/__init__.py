"""The only code that launches Flower or Ray."""

from aptevs_flwr import offline

offline.switch_off_calls()
