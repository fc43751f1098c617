-- One row for each file. Times are microseconds since 1970.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    space TEXT NOT NULL,
    kind INTEGER NOT NULL,
    key BLOB NOT NULL,
    deleted INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    -- A checksum of the columns above and of the parent.
    seal INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    model TEXT NOT NULL,
    build INTEGER NOT NULL,
    -- These four describe a block, or the partial block before a snapshot.
    -- Token ids are big-endian, so that blobs sort as their tokens do.
    parent BLOB,
    lineage INTEGER,
    position INTEGER NOT NULL,
    tokens BLOB NOT NULL,
    used INTEGER NOT NULL,
    used_second INTEGER NOT NULL,
    used_third INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    leaf INTEGER NOT NULL
);
CREATE UNIQUE INDEX by_key ON entries (key, deleted);
CREATE INDEX by_parent ON entries (parent, tokens) WHERE deleted = 0;
CREATE INDEX by_lineage ON entries (lineage, tokens) WHERE deleted = 0;
CREATE INDEX by_age ON entries (kind, used) WHERE deleted = 0;
CREATE INDEX by_deletion ON entries (deleted, position DESC) WHERE deleted > 0;
-- Kind 2, metrics, is never used again and so has no rank to go by.
CREATE INDEX by_rank ON entries (build, rank) WHERE deleted = 0 AND leaf AND kind < 2;

-- Blocks that went lately: why, and their uses, which count again if they return.
CREATE TABLE gone (
    id INTEGER PRIMARY KEY,
    key INTEGER NOT NULL UNIQUE,
    -- The key that its first token alone would have.
    start INTEGER NOT NULL,
    cause INTEGER NOT NULL,
    used INTEGER NOT NULL,
    used_second INTEGER NOT NULL,
    used_third INTEGER NOT NULL
);
CREATE INDEX by_start ON gone (start);

CREATE TABLE state (id INTEGER PRIMARY KEY, json TEXT NOT NULL, seal INTEGER NOT NULL);

PRAGMA user_version = 1;
