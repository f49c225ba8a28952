PRAGMA page_size = 2048;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = 1162892116;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE facts (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
INSERT INTO "facts" VALUES('store','id','0b50158de3c7f6b021894a47');
CREATE TABLE graded_files (
    camera TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (camera, key)
) WITHOUT ROWID;
CREATE TABLE readings (
    sequence INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    box TEXT NOT NULL,
    camera TEXT NOT NULL,
    series TEXT NOT NULL,
    task TEXT NOT NULL,
    field TEXT,
    plot TEXT,
    latitude REAL,
    longitude REAL,
    time TEXT NOT NULL,
    clock_trusted INTEGER NOT NULL,
    boot_id TEXT NOT NULL,
    monotonic_s REAL NOT NULL,
    source TEXT NOT NULL,
    position_s REAL,
    status TEXT NOT NULL,
    reason TEXT,
    repeats INTEGER NOT NULL,
    label TEXT,
    confidence REAL,
    probabilities TEXT NOT NULL,
    count INTEGER,
    graded_count INTEGER,
    insects TEXT,
    areas TEXT,
    steady_label TEXT,
    steady_count INTEGER,
    lapse_s REAL,
    tiles INTEGER NOT NULL,
    age_ms REAL,
    dropped INTEGER NOT NULL,
    decode_ms REAL,
    check_ms REAL,
    resize_ms REAL,
    inference_ms REAL,
    latency_ms REAL,
    target_ms REAL,
    temperature_c REAL,
    backend TEXT NOT NULL,
    precision TEXT NOT NULL,
    model TEXT NOT NULL,
    evidence TEXT
);
INSERT INTO "readings" VALUES(1,'f0ea5daa660244e4a552bb029ca76279','box','row-3','model','grades',NULL,NULL,NULL,NULL,'2026-06-01T08:00:00.000+00:00',1,'boot',0.0,'row-1',NULL,'ok',NULL,1,'mild',NULL,'{"healthy":0.1,"mild":0.9}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'onnxruntime','fp32','compact@0123456789ab',NULL);
CREATE TABLE reviews (
    id TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    time TEXT NOT NULL,
    model_label TEXT,
    series TEXT NOT NULL,
    family TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE series (
    key INTEGER PRIMARY KEY,
    box TEXT NOT NULL,
    camera TEXT NOT NULL,
    name TEXT NOT NULL,
    field TEXT NOT NULL,
    plot TEXT NOT NULL,
    latest INTEGER,
    graded INTEGER,
    UNIQUE (box, camera, name, field, plot)
);
INSERT INTO "series" VALUES(1,'box','row-3','model','','',1,NULL);
CREATE TABLE slots (
    series INTEGER NOT NULL,
    slot TEXT NOT NULL,
    steady_label TEXT NOT NULL,
    readings INTEGER NOT NULL,
    resting INTEGER NOT NULL,
    counted INTEGER NOT NULL,
    PRIMARY KEY (series, slot, steady_label)
) WITHOUT ROWID;
INSERT INTO "slots" VALUES(1,'2026-06-01T08:0','',1,0,0);
CREATE INDEX by_time ON readings (clock_trusted, time);
CREATE UNIQUE INDEX by_id ON readings (id);
CREATE INDEX by_evidence ON readings (evidence) WHERE evidence IS NOT NULL;
CREATE INDEX pictured ON readings (box, camera, series, time) WHERE evidence IS NOT NULL;
CREATE INDEX to_review ON readings (confidence) WHERE evidence IS NOT NULL AND status IN ('ok', 'uncertain', 'unfamiliar');
CREATE TRIGGER added AFTER INSERT ON readings BEGIN
    INSERT INTO series (box, camera, name, field, plot) VALUES (NEW.box, NEW.camera, NEW.series, coalesce(NEW.field, ''), coalesce(NEW.plot, '')) ON CONFLICT (box, camera, name, field, plot) DO NOTHING;
    UPDATE series SET latest = coalesce((
        SELECT sequence FROM readings WHERE sequence = series.latest AND CASE WHEN boot_id = NEW.boot_id
        THEN monotonic_s > NEW.monotonic_s
        ELSE time > NEW.time AND time < strftime('%Y-%m-%dT%H:%M', 'now', '1 hour')
            AND EXISTS (SELECT 1 FROM facts WHERE kind = 'hub') END
    ), NEW.sequence),
        graded = CASE WHEN NEW.steady_label IS NULL OR NEW.label IS NULL THEN graded
        ELSE coalesce((
        SELECT sequence FROM readings WHERE sequence = series.graded AND CASE WHEN boot_id = NEW.boot_id
        THEN monotonic_s > NEW.monotonic_s
        ELSE time > NEW.time AND time < strftime('%Y-%m-%dT%H:%M', 'now', '1 hour')
            AND EXISTS (SELECT 1 FROM facts WHERE kind = 'hub') END
    ), NEW.sequence) END
    WHERE (box, camera, name, field, plot) = (NEW.box, NEW.camera, NEW.series, coalesce(NEW.field, ''), coalesce(NEW.plot, ''));
    
    INSERT INTO slots VALUES (
        (SELECT key FROM series WHERE (box, camera, name, field, plot) = (NEW.box, NEW.camera, NEW.series, coalesce(NEW.field, ''), coalesce(NEW.plot, ''))),
        substr(NEW.time, 1, 15),
        coalesce(NEW.steady_label, ''),
        +NEW.repeats,
        +NEW.repeats * (NEW.status IN ('dark', 'inactive')),
        +coalesce(NEW.steady_count, 0) * NEW.repeats
    ) ON CONFLICT (series, slot, steady_label) DO UPDATE SET
        readings = readings + excluded.readings, resting = resting + excluded.resting,
        counted = counted + excluded.counted;
END;
CREATE TRIGGER mended AFTER UPDATE OF time ON readings BEGIN
    
    INSERT INTO slots VALUES (
        (SELECT key FROM series WHERE (box, camera, name, field, plot) = (OLD.box, OLD.camera, OLD.series, coalesce(OLD.field, ''), coalesce(OLD.plot, ''))),
        substr(OLD.time, 1, 15),
        coalesce(OLD.steady_label, ''),
        -OLD.repeats,
        -OLD.repeats * (OLD.status IN ('dark', 'inactive')),
        -coalesce(OLD.steady_count, 0) * OLD.repeats
    ) ON CONFLICT (series, slot, steady_label) DO UPDATE SET
        readings = readings + excluded.readings, resting = resting + excluded.resting,
        counted = counted + excluded.counted;
    
    INSERT INTO slots VALUES (
        (SELECT key FROM series WHERE (box, camera, name, field, plot) = (NEW.box, NEW.camera, NEW.series, coalesce(NEW.field, ''), coalesce(NEW.plot, ''))),
        substr(NEW.time, 1, 15),
        coalesce(NEW.steady_label, ''),
        +NEW.repeats,
        +NEW.repeats * (NEW.status IN ('dark', 'inactive')),
        +coalesce(NEW.steady_count, 0) * NEW.repeats
    ) ON CONFLICT (series, slot, steady_label) DO UPDATE SET
        readings = readings + excluded.readings, resting = resting + excluded.resting,
        counted = counted + excluded.counted;
END;
COMMIT;
