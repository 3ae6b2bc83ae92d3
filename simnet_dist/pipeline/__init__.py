"""Plan, check, run and resume the stages of a command."""
