"""One summary of a run, rendered as HTML."""
