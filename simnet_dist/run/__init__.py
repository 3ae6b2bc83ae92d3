"""Runs: plan the stages of a command, keep their results current, and report on them."""
