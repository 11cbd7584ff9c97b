"""The DuckDB history: schema, loader, queries and importers."""
