-- A flag outlives its run's retention.
UPDATE runs SET expires_at = NULL WHERE unconfirmed = 1;

-- What each probe last said of an action that is known to have succeeded.
CREATE TABLE probe_checks (
    namespace TEXT NOT NULL,
    saga      TEXT NOT NULL,
    step      TEXT NOT NULL,
    digest    TEXT NOT NULL,
    -- The request to which it said yes, encrypted. Null if it said no.
    control   TEXT,
    -- The uid of the run that it was about.
    run       TEXT NOT NULL,
    PRIMARY KEY (namespace, saga, step, digest)
);

-- The names of the runs that SagaRuns have started. They are kept for good.
CREATE TABLE declared_runs (
    namespace TEXT {bytewise} NOT NULL,
    saga      TEXT {bytewise} NOT NULL,
    name      TEXT {bytewise} NOT NULL,
    -- How the run ended. Set when it expires.
    phase     TEXT,
    PRIMARY KEY (namespace, saga, name)
) {clustered};

-- Awaited events whose runs have not started.
CREATE TABLE kept_events (
    id         {serial},
    namespace  TEXT {bytewise} NOT NULL,
    saga       TEXT {bytewise} NOT NULL,
    name       TEXT {bytewise} NOT NULL,
    listener   TEXT NOT NULL,
    identity   TEXT NOT NULL,
    size       BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- Until then its listener looks for its run. Null once the run's own start would be sure to see this row.
    look_until BIGINT,
    event      TEXT NOT NULL
);
CREATE UNIQUE INDEX kept_events_by_run ON kept_events (namespace, saga, name, listener, identity);
CREATE INDEX kept_events_sought ON kept_events (namespace, saga, look_until) WHERE look_until IS NOT NULL;
CREATE INDEX kept_events_expiring ON kept_events (expires_at);

-- The latest events that each flow passed over.
CREATE TABLE skipped_events (
    id        {serial},
    namespace TEXT NOT NULL,
    kind      TEXT NOT NULL,
    name      TEXT NOT NULL,
    at        BIGINT NOT NULL,
    count     BIGINT NOT NULL,
    why       TEXT NOT NULL
);
CREATE INDEX skipped_events_by_flow ON skipped_events (namespace, kind, name, id);

-- The size of its history, so that memory can be set aside before it is read.
ALTER TABLE runs ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET bytes = (SELECT coalesce(sum(length(records)), 0) FROM history WHERE run = runs.id)
    WHERE expires_at IS NULL;
-- How often the process that drove it has died, since it last made progress.
ALTER TABLE runs ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;

-- One row.
CREATE TABLE identity (
    id      BIGINT NOT NULL,
    -- The last time at which a replica was using the store, to within a few seconds.
    seen_at BIGINT NOT NULL
);

-- For each holder of a mark, the highest that it may hold.
CREATE TABLE marks (
    holder  TEXT PRIMARY KEY,
    counter BIGINT NOT NULL
);

-- Each pause and each resume.
CREATE TABLE pauses (
    revision  BIGINT PRIMARY KEY,
    pauses    BIGINT NOT NULL,
    cause     TEXT NOT NULL,
    namespace TEXT,
    saga      TEXT,
    last_run  BIGINT,
    at        BIGINT NOT NULL
);

-- On the turn of a run that waits under maxConcurrentRuns: that limit. Null once its turn has come.
ALTER TABLE locks ADD COLUMN capacity BIGINT;
CREATE INDEX locks_waiting ON locks (namespace, key, run) WHERE capacity IS NOT NULL;

-- What a stuck run has in common with others. The runs that are stuck are woken, so that they are listed with theirs.
ALTER TABLE runs ADD COLUMN cause TEXT {bytewise};
CREATE INDEX runs_by_cause ON runs (namespace, saga, cause, id) WHERE cause IS NOT NULL;
UPDATE runs SET wake_at = 0 WHERE stuck = 1;

CREATE TABLE labels (
    namespace TEXT {bytewise} NOT NULL,
    saga      TEXT {bytewise} NOT NULL,
    -- Its digest, so that no page of an index keeps a value that has been erased.
    value     TEXT {bytewise} NOT NULL,
    run       BIGINT NOT NULL,
    name      TEXT {bytewise} NOT NULL,
    PRIMARY KEY (namespace, saga, value, run, name)
) {clustered};
CREATE INDEX labels_by_run ON labels (run);

-- Each saga's definitions, in the order of their first runs.
CREATE TABLE revisions (
    id        {serial},
    namespace TEXT NOT NULL,
    saga      TEXT NOT NULL,
    digest    TEXT NOT NULL,
    UNIQUE (namespace, saga, digest)
);
INSERT INTO revisions (namespace, saga, digest)
    SELECT namespace, saga, definition FROM runs GROUP BY namespace, saga, definition ORDER BY min(id);

-- The barriers that a service has been seen not to keep. They are kept for good.
CREATE TABLE distrusted_barriers (
    service TEXT NOT NULL,
    id      TEXT NOT NULL,
    reason  TEXT NOT NULL,
    PRIMARY KEY (service, id)
);
