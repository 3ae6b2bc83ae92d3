"""Read, type and encode one block of rows; the schema."""
