"""Options of linking two tables."""

from simnet_dist.options import Options


class LinkOptions(Options):
    """Linking has none of its own: how columns are paired is a matter of reading."""
