"""python examples/script.py: two runs from Python, one of them with a scheduler defined here."""

import aptevs_flwr


class HalfTheRoad(aptevs_flwr.Scheduler):
    def decide(self, observation: aptevs_flwr.Observation) -> tuple[int, int]:
        return self.scenario.max_m // 2, 2


for scheduler in ("planner", HalfTheRoad):
    result = aptevs_flwr.run({"stop.target": 0.7}, scheduler=scheduler, seed=1)
    print(result.rounds[["round", "m", "n", "accuracy", "cost"]].to_string(index=False))
    print(f"Total cost {result.summary['cost']:,.0f}, in {result.path}\n")
