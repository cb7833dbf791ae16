CREATE TABLE definitions (
    digest TEXT PRIMARY KEY,
    spec   TEXT NOT NULL
);

CREATE TABLE runs (
    id          {serial},
    namespace   TEXT {bytewise} NOT NULL,
    saga        TEXT {bytewise} NOT NULL,
    name        TEXT {bytewise} NOT NULL,
    uid         TEXT NOT NULL,
    definition  TEXT NOT NULL,
    -- Rises with every change of history or owner: the fencing token.
    version     BIGINT NOT NULL,
    -- The replica that drives the run. Null while it sleeps, and after its end.
    owner       BIGINT,
    -- When the run is to be looked at again.
    wake_at     BIGINT,
    expires_at  BIGINT,
    -- The rest follows from the history, and is here for listing.
    phase       TEXT {bytewise} NOT NULL,
    stuck       BIGINT NOT NULL,
    unconfirmed BIGINT NOT NULL,
    steps       TEXT {bytewise} NOT NULL,
    summary     TEXT NOT NULL
);
CREATE UNIQUE INDEX runs_by_name ON runs (namespace, saga, name);
CREATE INDEX runs_by_group ON runs (namespace, saga, phase, stuck, unconfirmed, steps, id);
CREATE INDEX runs_owned ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_waking ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_expiring ON runs (expires_at) WHERE expires_at IS NOT NULL;

-- Not clustered: records are too large to keep in an index, and rows that are only appended are the cheapest.
CREATE TABLE history (
    run     BIGINT NOT NULL,
    version BIGINT NOT NULL,
    records TEXT NOT NULL,
    PRIMARY KEY (run, version)
);

-- Both holders and waiters. A run holds its locks when no earlier run's row conflicts with its own.
CREATE TABLE locks (
    namespace TEXT {bytewise} NOT NULL,
    key       TEXT {bytewise} NOT NULL,
    run       BIGINT NOT NULL,
    shared    BIGINT NOT NULL,
    PRIMARY KEY (namespace, key, run)
) {clustered};
CREATE INDEX locks_by_run ON locks (run);
CREATE INDEX locks_exclusive ON locks (namespace, key, run) WHERE shared = 0;

CREATE TABLE ledger (
    key        TEXT {bytewise} PRIMARY KEY,
    namespace  TEXT NOT NULL,
    -- Null for a saga's call, whose key starts with its run's uid and goes when the run does.
    expires_at BIGINT,
    size       BIGINT NOT NULL,
    state      TEXT NOT NULL,
    answer     TEXT
);
CREATE INDEX ledger_expiring ON ledger (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX ledger_answers ON ledger (namespace, expires_at) WHERE expires_at IS NOT NULL AND answer IS NOT NULL;

-- Changes in a namespace's bytes. Appended, and summed from time to time, so that replicas share no row.
CREATE TABLE ledger_usage (
    namespace TEXT NOT NULL,
    bytes     BIGINT NOT NULL
);

CREATE TABLE replicas (
    id      BIGINT PRIMARY KEY,
    seen_at BIGINT NOT NULL,
    -- What the replica knows, and the others should.
    notice  TEXT
);

-- How far each reader of a topic has come.
CREATE TABLE cursors (
    reader TEXT PRIMARY KEY,
    place  TEXT NOT NULL
);
