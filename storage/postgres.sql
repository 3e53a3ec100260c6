-- Create a role and a database of its own, both named hpo. It asks for the role's password.
--
--     psql -U postgres -f storage/postgres.sql
--
-- Add `-v name=OTHER` for another name. The first `hpo run` creates the tables.

\set ON_ERROR_STOP on
\if :{?name}
\else
    \set name hpo
\endif

CREATE ROLE :"name" LOGIN;
\password :"name"
CREATE DATABASE :"name" OWNER :"name" ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE :"name" FROM PUBLIC;
