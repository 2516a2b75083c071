"""aptevs run code_dirs=[examples] scheduler=my_scheduler.Widening scheduler.patience=2"""

from aptevs_flwr import Feedback, Observation, Scheduler


class Widening(Scheduler):
    """All edges, and one more vehicle at each whenever accuracy has stalled."""

    def __init__(self, patience: int = 3) -> None:
        self.patience = patience
        self.n, self.best, self.stalled = 1, 0.0, 0

    def decide(self, observation: Observation) -> tuple[int, int]:
        return self.scenario.max_m, min(self.n, self.scenario.max_n)

    def learn(self, feedback: Feedback) -> None:
        self.stalled = 0 if feedback.after.accuracy > self.best else self.stalled + 1
        self.best = max(self.best, feedback.after.accuracy)
        if self.stalled >= self.patience:
            self.n, self.stalled = self.n + 1, 0
