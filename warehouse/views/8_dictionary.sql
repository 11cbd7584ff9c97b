-- What is not listed here is internal, and may change with a migration.
CREATE VIEW dictionary AS
FROM (
    SELECT table_name AS name, NULL AS column_name, 'table' AS type, comment
    FROM duckdb_tables() WHERE NOT internal AND NOT temporary
    UNION ALL
    SELECT view_name, NULL, 'view', comment FROM duckdb_views() WHERE NOT internal AND NOT temporary
    UNION ALL
    SELECT function_name || '(' || array_to_string(parameters, ', ') || ')', NULL, 'macro', comment
    FROM duckdb_functions() WHERE NOT internal AND function_type = 'table_macro'
    UNION ALL
    SELECT table_name, column_name, data_type, comment FROM duckdb_columns() WHERE NOT internal
)
WHERE name NOT IN (
        'measurements', 'series', 'incident_records', 'commit_names', 'schema_version', 'views_version',
        'test_results'
    )
    AND column_name IS DISTINCT FROM 'line_no';
COMMENT ON VIEW dictionary IS 'The tables, views, macros and columns that later releases keep.';
