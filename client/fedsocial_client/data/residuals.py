"""What biases leave of a rating."""

from fedsocial_client.data.rows import Floats, Rows

_USER_RIDGE = 6.0  # a user's bias is shrunk as if this many more of their ratings were as expected


def residuals(rows: Rows, above_item: Floats) -> Rows:
    """From each rating less the mean and its item's bias: that, less the user's bias as their other ratings have it."""
    others = rows.total(above_item)[rows.user] - above_item
    return rows.valued(above_item - others / (rows.counts[rows.user] - 1 + _USER_RIDGE))
