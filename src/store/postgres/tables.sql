-- Version 1 of the tables. SCHEMA stands for the quoted name of the schema, and SETTINGS for the planner's settings.
-- A later version may add to these, but has to leave them as they are while instances of this one can run.

-- It has one row.
CREATE TABLE SCHEMA.store (
    tables_version integer PRIMARY KEY,
    format text NOT NULL
);

-- Only the key is indexed, so most updates stay on their page. Values are compressed already, where that pays.
CREATE TABLE SCHEMA.records (
    key bytea PRIMARY KEY,
    version bigint NOT NULL,
    value bytea NOT NULL
) WITH (fillfactor = 85, toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE SCHEMA.records ALTER value SET STORAGE EXTERNAL;

CREATE TABLE SCHEMA.entries (
    index_name text COLLATE "C",
    member bytea,
    PRIMARY KEY (index_name, member)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_limit = 1000, vacuum_index_cleanup = on);

-- An index's size is its row here, plus its changes below. Commits only insert changes, so that they never wait
-- for each other's counter. `add_up_sizes` moves the changes here.
CREATE TABLE SCHEMA.index_sizes (
    index_name text COLLATE "C" PRIMARY KEY,
    size bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE SCHEMA.size_changes (by_index jsonb NOT NULL) WITH (autovacuum_vacuum_scale_factor = 0);
-- A table without a key could not be deleted from in a database that publishes all of its tables.
ALTER TABLE SCHEMA.size_changes REPLICA IDENTITY FULL;

-- Makes a group of commits, and returns the partitions of those whose preconditions failed. Each array of
-- partitions says which commit the items of the arrays behind it belong to. A version of 0 stands for absence.
CREATE FUNCTION SCHEMA.commit_group(
    new_version bigint, locks integer[],
    check_partitions smallint[], check_keys bytea[], check_versions bigint[],
    write_partitions smallint[], write_keys bytea[], write_values bytea[],
    entry_partitions smallint[], entry_indexes text[], entry_members bytea[], entry_additions boolean[]
) RETURNS smallint[] LANGUAGE plpgsql SETTINGS SET lock_timeout = '2s' AS $$
DECLARE
    -- The table's id keeps these locks apart from the application's, and from those of another schema.
    lock_space integer := 'SCHEMA.records'::regclass::oid::integer;
    failed smallint[];
    skipped smallint[];
BEGIN
    -- At any other level, the check below would not see what was committed while this waited for its locks.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'the isolation level is not read committed';
    END IF;

    -- A row lock cannot hold a key that is absent. The locks come sorted, so there is no deadlock.
    -- A group with too many keys for the server's lock table comes without any, and excludes all other groups.
    IF locks IS NULL THEN
        PERFORM pg_advisory_xact_lock(lock_space, -1);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(lock_space, -1);
        PERFORM pg_advisory_xact_lock(lock_space, number) FROM unnest(locks) AS number;
    END IF;

    -- A commit that finds its own version has been made before.
    SELECT coalesce(array_agg(part) FILTER (WHERE NOT is_repeat), '{}'), coalesce(array_agg(part), '{}')
    INTO failed, skipped
    FROM (
        SELECT part, bool_or(found_version = new_version) AS is_repeat
        FROM (
            SELECT part, expected,
                coalesce((SELECT version FROM SCHEMA.records WHERE key = checked), 0) AS found_version
            FROM unnest(check_partitions, check_keys, check_versions) AS checks (part, checked, expected)
            OFFSET 0
        ) AS compared
        WHERE found_version <> expected
        GROUP BY part
    ) AS mismatches;

    WITH writes AS NOT MATERIALIZED (
        SELECT * FROM unnest(write_partitions, write_keys, write_values) AS writes (part, key, value)
        WHERE part <> ALL (skipped)
    ), changes AS (
        SELECT * FROM unnest(entry_partitions, entry_indexes, entry_members, entry_additions)
            AS changes (part, index_name, member, is_addition)
        WHERE part <> ALL (skipped)
    ), written AS (
        INSERT INTO SCHEMA.records SELECT key, new_version, value FROM writes WHERE value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET version = new_version, value = excluded.value
    ), deleted AS (
        DELETE FROM SCHEMA.records WHERE key = ANY (ARRAY(SELECT key FROM writes WHERE value IS NULL))
    ), added AS (
        INSERT INTO SCHEMA.entries SELECT index_name, member FROM changes WHERE is_addition
        ON CONFLICT DO NOTHING RETURNING index_name, 1 AS change
    ), removed AS (
        -- Unlike a join, this has the same plan whatever the statistics said when the plan was cached.
        DELETE FROM SCHEMA.entries WHERE ctid = ANY (ARRAY(
            SELECT (
                SELECT ctid FROM SCHEMA.entries WHERE index_name = changes.index_name AND member = changes.member
            ) FROM changes WHERE NOT is_addition
        )) RETURNING index_name, -1 AS change
    )
    -- This row is written even if nothing else is, so that every group waits for the synchronous standbys.
    INSERT INTO SCHEMA.size_changes
    SELECT coalesce(jsonb_object_agg(index_name, change), '{}') FROM (
        SELECT index_name, sum(change) AS change FROM (TABLE added UNION ALL TABLE removed) AS each_entry
        GROUP BY index_name
    ) AS each_index;

    RETURN failed;
END $$;

CREATE FUNCTION SCHEMA.add_up_sizes() RETURNS void LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF pg_try_advisory_xact_lock('SCHEMA.records'::regclass::oid::integer, -2) THEN
        WITH taken AS (DELETE FROM SCHEMA.size_changes RETURNING by_index)
        INSERT INTO SCHEMA.index_sizes
        SELECT key, sum(value::bigint) FROM taken, jsonb_each(by_index) GROUP BY key
        ON CONFLICT (index_name) DO UPDATE SET size = index_sizes.size + excluded.size;

        DELETE FROM SCHEMA.index_sizes WHERE size = 0;
    END IF;
END $$;

CREATE FUNCTION SCHEMA.read_records(keys bytea[]) RETURNS SETOF SCHEMA.records LANGUAGE plpgsql STABLE SETTINGS AS $$
BEGIN
    RETURN QUERY SELECT * FROM SCHEMA.records WHERE key = ANY (keys);
END $$;

CREATE FUNCTION SCHEMA.read_range(wanted text, low bytea, high bytea, is_ascending boolean, most bigint)
RETURNS SETOF bytea LANGUAGE plpgsql STABLE SETTINGS SET enable_sort = off AS $$
BEGIN
    IF is_ascending THEN
        RETURN QUERY SELECT member FROM SCHEMA.entries
        WHERE index_name = wanted AND member >= low AND member < high ORDER BY member LIMIT most;
    ELSE
        RETURN QUERY SELECT member FROM SCHEMA.entries
        WHERE index_name = wanted AND member >= low AND member < high ORDER BY member DESC LIMIT most;
    END IF;
END $$;

-- The first member of each index, from its floor on, which is a time in milliseconds. Indexes that `names` lacks
-- have `other_floor`.
CREATE FUNCTION SCHEMA.read_heads(names text[], floors bigint[], other_floor bigint)
RETURNS TABLE (name text, head bytea) LANGUAGE plpgsql STABLE SETTINGS SET enable_sort = off AS $$
BEGIN
    RETURN QUERY SELECT known.index_name, earliest.member
    FROM (
        SELECT index_name, coalesce(min(low), other_floor) AS low FROM (
            SELECT index_name, NULL::bigint AS low FROM SCHEMA.index_sizes
            UNION ALL SELECT jsonb_object_keys(by_index), NULL FROM SCHEMA.size_changes
            UNION ALL SELECT * FROM unnest(names, floors)
        ) AS mentioned GROUP BY index_name
    ) AS known, LATERAL (
        SELECT member FROM SCHEMA.entries
        WHERE index_name = known.index_name AND member >= substr(int8send(known.low), 3)
        ORDER BY member LIMIT 1
    ) AS earliest;
END $$;
