"""Whole sources to encoded tables, in parallel."""
