"""Fill each missing cell from the nearest rows that have a value there."""
