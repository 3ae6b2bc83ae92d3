"""Fill missing cells from the nearest rows."""
