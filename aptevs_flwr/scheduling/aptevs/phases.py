"""Leaving the initial phase (Algorithm 2), and exploring during it (Algorithm 3)."""

from aptevs_flwr.settings.base import Count, Fraction, Section

ITP = "ITP"
MTP = "MTP"
FTP = "FTP"

Action = tuple[int, int]


class PhaseRule(Section):
    """The keys under `scheduler.phases`."""

    stall_gain: Fraction
    stalls: Count
    consecutive_stalls: bool
    initial_accuracy: Fraction

    def count_stalls(self, stalls: int, gain: float) -> int:
        """How many rounds have gained too little (k1, lines 4 to 6)."""
        if gain < self.stall_gain:
            return stalls + 1
        return 0 if self.consecutive_stalls else stalls

    def ends_initial_phase(self, step: int, stalls: int, accuracy: float) -> bool:
        """After the first round, once accuracy has stalled often or is high enough (line 7)."""
        return (stalls >= self.stalls or accuracy > self.initial_accuracy) and step > 1


def structured_action(
    step: int, last: Action, gain: float, smallest: Action, largest: Action
) -> Action:
    """Algorithm 3: everything, then the least, then more only when accuracy fails to rise."""
    if step <= 2:
        return largest if step == 1 else smallest
    m, n = last
    if gain > 0:
        return last
    return (m + 1, n) if m < largest[0] else (m, min(n + 1, largest[1]))
