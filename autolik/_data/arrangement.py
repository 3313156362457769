"""The shapes that the groups of a batch are compiled for, and the columns that tell a kernel each row's place."""

from typing import NamedTuple

from autolik._types import Keys

PLACE = "<place>"  # among the slots
NODES = "<nodes>"  # of the quadrature, for each dimension
LEVEL_START = "<start of the level>"  # for all the parameters that levels have, side by side


def key_column(key: str) -> str:
    """Each row's position among the labels of the whole batch, or NaN."""
    return f"<<{key}>>"


def level_column(keys: Keys) -> str:
    """Each row's position among the levels of its own dataset."""
    return f"<level of {keys}>"


class Grouping(NamedTuple):
    keys: Keys
    room: int  # for the levels of any dataset
    nested: bool  # each level of the first grouping lies within one of this


class Arrangement(NamedTuple):
    """The grouping with most levels is first. Its levels' rows fill slots of one depth, so that sums vectorise."""

    groupings: tuple[Grouping, ...] = ()
    depth: int = 1
    slots: int | None = None  # None if each level fits into one
    pairs: int = 0  # room for all pairs of rows within a level, where they are a cheaper way to crossed groupings
    in_slots: bool = False  # the rows lie as (depth, slots) already, and those of no weight repeat others

    @property
    def border(self) -> int:
        """Room for the levels of all groupings but the first."""
        return sum(grouping.room for grouping in self.groupings[1:])
