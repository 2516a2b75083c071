"""What a key is for. The schema declares it beside each field, and everything else asks."""

from dataclasses import dataclass
from enum import Flag, auto


class Use(Flag):
    """Each key is of one of the first five kinds, and may have any of the other marks."""

    # Each key is exactly one of these five.
    METHOD = auto()  # what is being compared
    SCENARIO = auto()  # the world in which it is compared
    TERMS = auto()  # how it is priced and judged; costs under other terms are not comparable
    SEED = auto()
    INCIDENTAL = auto()  # it leaves a finished run's cost as it is, but for rounding
    # And it may be any of these too.
    PATH = auto()  # a file or folder, which may move but not change
    RESUMABLE = auto()  # a resumed run may change it
    LIMIT = auto()  # a resumed run may change it, and it can end a run short of its target
    LEARNING = auto()  # it changes what a merged update teaches, and so binds a surrogate
    REMOTE = auto()  # its code runs in edges or hosts
    BUILTIN = auto()  # it concerns built-in vehicles alone, and not a user's app


KINDS = Use.METHOD | Use.SCENARIO | Use.TERMS | Use.SEED | Use.INCIDENTAL


@dataclass(frozen=True)
class Argument:
    """Declares one of a plug-in's arguments, which have no field of their own."""

    name: str
    use: Use
