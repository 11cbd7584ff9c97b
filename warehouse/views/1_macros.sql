-- Small macros for the loader and the other files here, which run in the order of their names.

-- As trimmed_mean in records/results.py.
CREATE MACRO trimmed_mean(samples) AS
CASE WHEN len(samples) >= 5 THEN
    list_avg(list_slice(list_sort(samples), 1, len(samples) - greatest(1, len(samples) // 20)))
END;

CREATE MACRO json_value_of(text) AS CASE
    WHEN text IN ('True', 'False') THEN lower(text)
    WHEN json_valid(text) AND NOT regexp_matches(text, '(?i)nan|inf') THEN text
    ELSE to_json(text)::VARCHAR
END;
COMMENT ON MACRO json_value_of IS 'A number, a truth value or JSON as it is, and any other text as a JSON string.';

CREATE MACRO params_in(name) AS concat('{', array_to_string([
    concat(to_json(split_part(pair, '=', 1)), ':', json_value_of(pair[strpos(pair, '=') + 1:]))
    FOR pair IN string_split(
        regexp_replace(regexp_extract(name, '\[(\w+=.*)\]$', 1), ',(\w+=)', chr(31) || '\1', 'g'), chr(31)
    ) IF pair <> ''
], ','), '}')::JSON;
COMMENT ON MACRO params_in IS 'The parameters in a name such as gelu[n=1024,dtype=f32], as a JSON object.';

-- As split_suite in records/environments.py.
CREATE MACRO env_of(suite) AS coalesce(nullif(regexp_extract(suite, '.@([\w-]+)$', 1), ''), 'default');
CREATE MACRO without_env(suite) AS regexp_replace(suite, '(.)@[\w-]+$', '\1');

-- Each gives its argument back, or an error: a mistyped name must not look like an empty answer.
CREATE MACRO known_case(given) AS (
    SELECT CASE WHEN count(*) > 0 THEN given
        ELSE error(concat('the history has no case ''', given, '''')) END
    FROM series AS known WHERE known.case_name = given
);

CREATE MACRO known_backend(given) AS (
    SELECT CASE WHEN count(*) > 0 THEN given
        ELSE error(concat('the history has no backend ''', given, '''')) END
    FROM series AS known WHERE known.backend = given
);

CREATE MACRO known_env(given) AS (
    SELECT CASE WHEN count(*) > 0 THEN given
        ELSE error(concat('the history has no environment ''', given, '''')) END
    FROM runs AS known WHERE env_of(known.suite) = given
);
