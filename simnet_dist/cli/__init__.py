"""The simnet command."""
