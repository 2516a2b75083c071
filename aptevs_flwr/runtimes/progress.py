"""What a runtime tells whoever watches it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aptevs_flwr.settings.schema import Settings


class RunProgress:
    """Shows and draws nothing; for a sweep's jobs and quiet calls."""

    @contextmanager
    def showing(self, settings: Settings, path: Path) -> Iterator[None]:
        """Lasts as long as the run plays rounds."""
        yield

    def show_round(self, row: dict[str, Any], total_cost: float) -> None:
        """With its row of rounds.csv."""

    def show_note(self, text: str) -> None:
        """Something that the user should know."""

    def show_summary(self, path: Path) -> None:
        """Of the run that has finished in this folder."""
