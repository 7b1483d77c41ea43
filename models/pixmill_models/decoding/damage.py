"""How much damage a picture may have and still be read, and what its record then says."""

import math

MOST_MISSING = 0.05


def cut_short(found: str, missing: float) -> str:
    """`missing` is a share of the picture."""
    return f"the {found} data ends early; {_amount(missing)} of the picture is missing"


def damaged(found: str, missing: float) -> str:
    return f"the {found} data is damaged; {_amount(missing)} of it is lost, and more may be wrong"


def _amount(share: float) -> str:
    return "under 1%" if share < 0.01 else f"about {math.floor(100 * share + 0.5)}%"
