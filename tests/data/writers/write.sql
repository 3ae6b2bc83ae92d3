-- DuckDB writes the files named duckdb-*.
COPY (SELECT n, wait, {'inner': {'wait': wait}} AS job FROM (VALUES
  (1, INTERVAL '2 days 3 seconds'), (2, NULL), (3, INTERVAL '1500 milliseconds')) AS t(n, wait)
) TO 'duckdb-intervals.parquet';
COPY (SELECT * FROM (VALUES (1, INTERVAL '3 days'), (2, INTERVAL '1 month')) AS t(n, wait)
) TO 'duckdb-months.parquet';
