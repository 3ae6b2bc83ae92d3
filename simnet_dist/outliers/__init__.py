"""Score how strange each row is."""
