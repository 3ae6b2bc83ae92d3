"""Tables in PostgreSQL, SQLite and DuckDB, through ADBC."""
