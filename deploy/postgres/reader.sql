-- Makes the role that Grafana reads with. It may SELECT from the review views and nothing else.
-- Run it in the monitor's database, after the monitor's first start, with psql 15 or later:
--   READER_PASSWORD=... psql --file=reader.sql URL
\set ON_ERROR_STOP on
\getenv password READER_PASSWORD

SELECT 'CREATE ROLE monitor_reader'
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'monitor_reader') \gexec

ALTER ROLE monitor_reader LOGIN PASSWORD :'password';
ALTER ROLE monitor_reader SET default_transaction_read_only = on;
ALTER ROLE monitor_reader SET statement_timeout = '30s';

-- The views may be in any schema. If several have them, the one on the search path is taken.
SELECT relnamespace::regnamespace AS monitor_schema, current_database() AS monitor_database
FROM pg_class WHERE relname = 'review_models' AND relkind = 'v'
ORDER BY pg_table_is_visible(oid) DESC LIMIT 1 \gset

SET search_path = :monitor_schema;
GRANT USAGE ON SCHEMA :monitor_schema TO monitor_reader;
ALTER ROLE monitor_reader IN DATABASE :"monitor_database" SET search_path = :monitor_schema;

GRANT SELECT ON review_models, review_cells, review_windows, review_segments, review_alerts,
    review_annotations, review_shadows
TO monitor_reader;
