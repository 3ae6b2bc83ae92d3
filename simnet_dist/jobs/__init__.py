"""The jobs that people compute distances for: match, impute, find duplicates and outliers."""
