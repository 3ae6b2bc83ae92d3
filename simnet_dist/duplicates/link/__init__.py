"""Link the rows of two tables that describe the same thing."""
