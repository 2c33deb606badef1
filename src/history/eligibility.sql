-- Tables that version 1 of the schema gained later, and that its earlier readers pass over.

-- An app that has no row here has no `max_running`, no retries and no crash limit.
CREATE TABLE IF NOT EXISTS app_policies (
    app INTEGER PRIMARY KEY,
    max_running INTEGER,
    retries INTEGER NOT NULL,
    retry_delay INTEGER NOT NULL,
    rerun INTEGER NOT NULL,
    crash_limit INTEGER
);

-- The dependencies that did not hold yet when their app was submitted.
CREATE TABLE IF NOT EXISTS dependencies (
    app INTEGER NOT NULL,
    position INTEGER NOT NULL,
    awaited_app INTEGER NOT NULL,
    condition TEXT NOT NULL,
    PRIMARY KEY (app, position)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS suspensions (
    app INTEGER NOT NULL,
    at INTEGER NOT NULL,
    suspended INTEGER NOT NULL,
    PRIMARY KEY (app, at)
) WITHOUT ROWID;

-- The apps that had a `start_after`.
CREATE TABLE IF NOT EXISTS start_times (
    app INTEGER PRIMARY KEY,
    at INTEGER NOT NULL
);
