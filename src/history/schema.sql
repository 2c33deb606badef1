-- Times are nanoseconds since 1970, UTC. Amounts are in base units: millicores, bytes, thousandths
-- of a device, or whole counts. `other` is a JSON object of the remaining resources, or NULL.

CREATE TABLE apps (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    user TEXT NOT NULL,
    groups TEXT,
    partition TEXT NOT NULL,
    queue TEXT NOT NULL,
    asked_queue TEXT,
    priority INTEGER NOT NULL,
    gang INTEGER NOT NULL,
    open INTEGER NOT NULL,
    never_preempts INTEGER NOT NULL,
    time_limit INTEGER,
    delay TEXT,
    tags TEXT,
    submitted_at INTEGER NOT NULL,
    closed_at INTEGER,
    cancelled_at INTEGER,
    ended_at INTEGER,
    outcome TEXT
);
CREATE INDEX apps_by_end ON apps (ended_at);

CREATE TABLE task_groups (
    app INTEGER NOT NULL,
    first_task INTEGER NOT NULL,
    count INTEGER NOT NULL,
    min INTEGER NOT NULL,
    added_at INTEGER,
    cpu INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    gpu INTEGER NOT NULL,
    other TEXT,
    has_command INTEGER NOT NULL,
    preemptible INTEGER NOT NULL,
    opportunistic INTEGER NOT NULL,
    constraints TEXT,
    PRIMARY KEY (app, first_task)
) WITHOUT ROWID;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    app INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    node TEXT NOT NULL,
    cpu INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    gpu INTEGER NOT NULL,
    other TEXT,
    opportunistic INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    promoted_at INTEGER,
    stopping_at INTEGER,
    ended_at INTEGER,
    cause TEXT,
    exit_code INTEGER,
    incident TEXT,
    eviction TEXT,
    evicted_for TEXT,
    peak_cpu INTEGER,
    peak_memory INTEGER,
    mean_cpu REAL,
    mean_memory REAL,
    sampled_seconds REAL
);
CREATE INDEX runs_by_start ON runs (started_at);
-- With these two, a search for the runs of a range need look only a day before it in `runs_by_start`.
CREATE INDEX runs_running ON runs (id) WHERE ended_at IS NULL;
CREATE INDEX runs_over_a_day ON runs (ended_at, started_at)
    WHERE ended_at - started_at > 86400000000000;

CREATE TABLE node_changes (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    name TEXT NOT NULL,
    removed INTEGER NOT NULL,
    partition TEXT,
    cpu INTEGER,
    memory INTEGER,
    gpu INTEGER,
    other TEXT,
    labels TEXT,
    runs_commands INTEGER,
    overcommit INTEGER,
    drained INTEGER
);

CREATE TABLE server_starts (at INTEGER PRIMARY KEY);

-- The sums of the runs that have ended, in hours of whole units. `day` counts days since 1970.
CREATE TABLE daily_usage (
    day INTEGER NOT NULL,
    partition TEXT NOT NULL,
    queue TEXT NOT NULL,
    user TEXT NOT NULL,
    resource TEXT NOT NULL,
    hours REAL NOT NULL,
    lost REAL NOT NULL,
    measured REAL NOT NULL,
    used REAL NOT NULL,
    PRIMARY KEY (day, partition, queue, user, resource)
) WITHOUT ROWID;

CREATE TABLE daily_app_usage (
    day INTEGER NOT NULL,
    app INTEGER NOT NULL,
    resource TEXT NOT NULL,
    hours REAL NOT NULL,
    lost REAL NOT NULL,
    measured REAL NOT NULL,
    used REAL NOT NULL,
    PRIMARY KEY (day, app, resource)
) WITHOUT ROWID;

-- `unit` is the base units in a whole one: a core, a Gi, a device or a thing.
CREATE TABLE resources (name TEXT PRIMARY KEY, unit INTEGER NOT NULL) WITHOUT ROWID;

-- One row, which says how far the history has got. It changes in the transaction that it tells of.
CREATE TABLE progress (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    begins_at INTEGER NOT NULL,
    written_at INTEGER NOT NULL,
    batch INTEGER,
    decisions INTEGER NOT NULL,
    apps INTEGER NOT NULL,
    resumed_at INTEGER NOT NULL,
    app_offset INTEGER NOT NULL,
    run_offset INTEGER NOT NULL
);

CREATE VIEW run_details AS
SELECT runs.id, apps.name AS app, task, attempt, user, partition, queue, node,
    datetime(started_at / 1000000000, 'unixepoch') AS started,
    datetime(runs.ended_at / 1000000000, 'unixepoch') AS ended,
    (runs.ended_at - started_at) / 3.6e12 AS hours,
    cpu / 1e3 AS cpus, memory / 1073741824.0 AS memory_gi, gpu / 1e3 AS gpus,
    peak_cpu / 1e3 AS peak_cpus, peak_memory / 1073741824.0 AS peak_memory_gi,
    cause, exit_code, eviction, evicted_for
FROM runs JOIN apps ON apps.id = runs.app;
