"""Splits a round into stages, where a vehicle must take what it remembers to another edge.

Edges work side by side, and a vehicle's state comes back only with its edge's reply. So its fit at
the next edge waits for a further message. This changes no simulated time.
"""

from aptevs_flwr.timeline.events import Event, Train

Stage = dict[int, list[Event]]


def in_stages(events: Stage) -> list[Stage]:
    trains = [
        (e.slot, edge, e) for edge, own in events.items() for e in own if isinstance(e, Train)
    ]
    reached = dict.fromkeys(events, 0)
    last = dict[int, tuple[int, int]]()
    stage_of = {}
    for slot, edge, train in sorted(trains, key=lambda entry: entry[:2]):
        before = [last[fit.vehicle] for fit in train.fits if fit.vehicle in last]
        reached[edge] = max([reached[edge], *(stage + (at != edge) for stage, at in before)])
        stage_of[edge, slot] = reached[edge]
        last |= {fit.vehicle: (reached[edge], edge) for fit in train.fits}
    stages: list[Stage] = [{} for _ in range(max(reached.values(), default=0) + 1)]
    for edge, own in events.items():
        stage = 0
        for event in own:
            stage = stage_of[edge, event.slot] if isinstance(event, Train) else stage
            stages[stage].setdefault(edge, []).append(event)
    return stages
