"""Find the rows that describe the same thing: candidates, evidence, then groups."""
