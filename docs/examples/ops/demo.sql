-- The table that server.sh expects, with some jobs to try it on:
--     mkdir -p ~/ops/logs && sqlite3 ~/ops/jobs.db <demo.sql
--     ./server.sh call find_jobs --queue mail
CREATE TABLE jobs (
    -- An id is never used again, so a purge deletes only the jobs that it asked about.
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    TEXT NOT NULL,
    state    TEXT NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'running', 'failed', 'done')),
    attempts INTEGER NOT NULL DEFAULT 0,
    error    TEXT
);
CREATE INDEX jobs_by_queue ON jobs (queue, state);

INSERT INTO jobs (queue, state, attempts, error) VALUES
    ('mail', 'done', 1, NULL),
    ('mail', 'failed', 3, 'timeout after 30 s'),
    ('mail', 'failed', 1, 'can''t parse the address' || char(10, 9) || 'at line 1'),
    ('reports', 'running', 1, NULL),
    ('reports', 'waiting', 0, NULL),
    ('reports', 'failed', 2, 'disk full');
