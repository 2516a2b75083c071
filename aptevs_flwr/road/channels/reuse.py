"""Which edges share frequencies. They are kept as far apart as their places allow."""

import numpy as np

_DECAY = 4  # of interference with distance
_NEAREST_M = 1.0


def frequency_groups(sites_m: np.ndarray, apart_m: np.ndarray, reuse: int) -> np.ndarray:
    """Each edge's group. On a straight road the groups simply take turns."""
    coupling = np.maximum(apart_m, _NEAREST_M) ** -_DECAY
    np.fill_diagonal(coupling, 0)
    groups = np.full(len(sites_m), -1)
    heard = np.zeros((len(sites_m), min(reuse, len(sites_m))))  # by each edge, from each group

    def join(edge: int) -> None:
        groups[edge] = heard[edge].argmin()
        heard[:, groups[edge]] += coupling[edge]

    # From a corner of the map, and then always the edge that is most hemmed in.
    join(np.lexsort(sites_m.T[::-1])[0])
    while len(free := np.flatnonzero(groups < 0)):
        second_worst = np.sort(heard[free], axis=1)[:, -min(2, heard.shape[1])]
        join(free[(heard[free].sum(axis=1) + second_worst).argmax()])
    while True:
        own = heard[np.arange(len(groups)), groups]
        gains = own - heard.min(axis=1)
        edge = int(gains.argmax())
        if gains[edge] <= 1e-6 * own[edge] + 1e-9 * coupling.max():
            return groups
        heard[:, groups[edge]] -= coupling[edge]
        join(edge)
