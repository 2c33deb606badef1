-- Tables that version 1 of the schema gained later, and that its earlier readers pass over.

CREATE TABLE IF NOT EXISTS exclusive_apps (app INTEGER PRIMARY KEY);

-- The windows that a node had from a row of `node_changes` until its next.
CREATE TABLE IF NOT EXISTS maintenance_windows (
    node_change INTEGER NOT NULL,
    begins_at INTEGER NOT NULL,
    ends_at INTEGER NOT NULL,
    PRIMARY KEY (node_change, begins_at, ends_at)
) WITHOUT ROWID;
