"""Typed settings of a run. These modules import no numerical library, so they load fast."""
