"""Group the rows that describe the same thing."""
