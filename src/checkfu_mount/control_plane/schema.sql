-- Times are Unix seconds. `revoked` and `erased` are never unset. `erased` holds a Cause, and its
-- row stays behind, emptied of content, so that a mount can still be told what to wipe.

CREATE TABLE workspaces (id TEXT PRIMARY KEY, name TEXT NOT NULL, created_at REAL NOT NULL);

CREATE TABLE principals (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    name TEXT NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE keys (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    name TEXT NOT NULL,
    principal_id TEXT NOT NULL REFERENCES principals,
    admin INTEGER NOT NULL,
    secret_hash TEXT NOT NULL UNIQUE,
    revoked INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE connections (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    name TEXT NOT NULL,
    base_url TEXT NOT NULL,
    provider TEXT NOT NULL,
    principal_id TEXT NOT NULL REFERENCES principals,
    sealed_token BLOB,
    revoked INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE grants (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    kind TEXT NOT NULL,
    principal_id TEXT NOT NULL REFERENCES principals,
    target_id TEXT NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX live_grants ON grants (principal_id, target_id) WHERE NOT revoked;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    acted_as TEXT REFERENCES principals,
    zero_retention INTEGER NOT NULL,
    settling INTEGER NOT NULL DEFAULT 0,
    revoked INTEGER NOT NULL DEFAULT 0,
    expires_at REAL,
    erased TEXT
);
CREATE INDEX expiring_sessions ON sessions (expires_at) WHERE erased IS NULL;

CREATE TABLE files (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    name TEXT, size INTEGER, digest TEXT, mime_type TEXT, manifest_digest TEXT,
    session_id TEXT REFERENCES sessions,  -- set for a captured output
    expires_at REAL,
    erased TEXT
);
CREATE INDEX expiring_files ON files (expires_at) WHERE erased IS NULL;
CREATE INDEX captured_files ON files (session_id);

CREATE TABLE trees (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    name TEXT,
    source TEXT,  -- JSON
    connection_id TEXT REFERENCES connections,
    erased TEXT
);

CREATE TABLE versions (
    id TEXT PRIMARY KEY, tree_id TEXT NOT NULL REFERENCES trees, created_at REAL NOT NULL,
    version INTEGER NOT NULL,
    files INTEGER, size INTEGER, commit_id TEXT, ref TEXT, branch TEXT, manifest_digest TEXT,
    expires_at REAL,
    erased TEXT,
    UNIQUE (tree_id, version)
);
CREATE INDEX expiring_versions ON versions (expires_at) WHERE erased IS NULL;

CREATE TABLE bindings (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions,
    slot INTEGER NOT NULL,
    kind TEXT NOT NULL,
    access TEXT NOT NULL,
    leased INTEGER NOT NULL,
    file_id TEXT REFERENCES files,
    file_tree_id TEXT REFERENCES trees,
    mount_path TEXT,
    request TEXT,  -- JSON
    claim TEXT,  -- JSON: its one settlement, and how far its writeback has got
    receipt TEXT,  -- JSON
    UNIQUE (session_id, slot)
);

-- A Run names the very grants that admitted it, so granting again does not revive it.
CREATE TABLE runs (
    id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL REFERENCES workspaces, created_at REAL NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions,
    key_id TEXT NOT NULL REFERENCES keys,
    delegation_id TEXT REFERENCES grants,
    token_hash TEXT NOT NULL UNIQUE,
    lease_seconds REAL NOT NULL
);

CREATE TABLE resolutions (
    run_id TEXT NOT NULL REFERENCES runs,
    binding_id TEXT NOT NULL REFERENCES bindings,
    version_id TEXT REFERENCES versions,
    permission_id TEXT REFERENCES grants,
    pack TEXT,  -- the folder in the store; none for outputs
    manifest_digest TEXT NOT NULL,
    PRIMARY KEY (run_id, binding_id)
);
CREATE INDEX resolutions_of_bindings ON resolutions (binding_id);

CREATE TABLE mounts (
    run_id TEXT NOT NULL REFERENCES runs,
    mount_id TEXT NOT NULL,
    departed INTEGER NOT NULL DEFAULT 0,  -- it unmounted, and kept its state
    confirmed TEXT NOT NULL DEFAULT '{}',  -- JSON: the closures that it has confirmed
    PRIMARY KEY (run_id, mount_id)
);
CREATE INDEX mounts_by_id ON mounts (mount_id);

CREATE TABLE replays (
    key_id TEXT NOT NULL REFERENCES keys,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    sealed_reply BLOB NOT NULL,
    subjects TEXT NOT NULL,  -- the ids whose erasure deletes this record
    created_at REAL NOT NULL,
    PRIMARY KEY (key_id, name)
);
CREATE INDEX replays_by_age ON replays (created_at);

-- One binding as one Run holds it, with everything that its authority rests on.
CREATE VIEW holdings AS
SELECT
    binding.*, resolution.*,
    run.key_id, run.delegation_id, run.lease_seconds,
    session.acted_as, session.zero_retention,
    tree.connection_id, tree.source,
    version.version, version.commit_id, version.branch,
    coalesce(version.erased, file.erased) AS erased,
    coalesce(version.expires_at, file.expires_at) AS expires_at,
    connection.revoked AS connection_revoked,
    permission.revoked AS permission_withdrawn
FROM resolutions AS resolution
JOIN runs AS run ON run.id = resolution.run_id
JOIN bindings AS binding ON binding.id = resolution.binding_id
JOIN sessions AS session ON session.id = binding.session_id
LEFT JOIN files AS file ON file.id = binding.file_id
LEFT JOIN trees AS tree ON tree.id = binding.file_tree_id
LEFT JOIN versions AS version ON version.id = resolution.version_id
LEFT JOIN connections AS connection ON connection.id = tree.connection_id
LEFT JOIN grants AS permission ON permission.id = resolution.permission_id;
