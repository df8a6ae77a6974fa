PRAGMA application_id = 1399353185;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE drains (key TEXT PRIMARY KEY, reason TEXT NOT NULL);
INSERT INTO "drains" VALUES('host','new fan');
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  uid INTEGER NOT NULL,
  submission TEXT NOT NULL,
  ended REAL,
  entry TEXT NOT NULL,
  UNIQUE (uid, submission));
INSERT INTO "jobs" VALUES(1,1000,'20270102-102903-9b9a',1.79888575564373397828e+09,'{"detail":"","fate":"finished","gid":1000,"mishaps":0,"next_run":2,"not_before":0.0,"ran_s":11.802676439285278,"runs":[],"submitted":1798885743.8245041,"tenant":"vision","ticket":{"folder":"/home/alice/submissions/20270102-102903-9b9a","gpu_memory_mib":0,"grace_s":20.0,"is_shoals":false,"least":1,"model":"","most":1,"name":"first","priority":0,"profile":"3g.20gb","resumable":false,"submission":"20270102-102903-9b9a","time_limit_s":0.0,"workload":"4c00cb3bfcb85b85"},"too_small_mib":0,"uid":1000,"user":"alice"}');
INSERT INTO "jobs" VALUES(2,1000,'20270102-102903-7794',NULL,'{"detail":"","fate":"waiting","gid":1000,"mishaps":0,"next_run":2,"not_before":0.0,"ran_s":0.0,"runs":[{"began":1798885743.918016,"charged_until":1798885743.918016,"confined_mib":19840,"gpus":0.5714285714285714,"has_reported":true,"may_fail":false,"may_stop":false,"number":1,"percent":0,"places":[{"gpu":"GPU-fake-0","profile":"4g.20gb","start":0}],"role":"whole","stopping":false,"where":"GPU 0 4g.20gb@0"}],"submitted":1798885743.8716319,"tenant":"vision","ticket":{"folder":"/home/alice/submissions/20270102-102903-7794","gpu_memory_mib":0,"grace_s":20.0,"is_shoals":false,"least":1,"model":"","most":1,"name":"running","priority":0,"profile":"4g.20gb","resumable":false,"submission":"20270102-102903-7794","time_limit_s":0.0,"workload":"153f3bc3654cd21f"},"too_small_mib":0,"uid":1000,"user":"alice"}');
INSERT INTO "jobs" VALUES(3,1000,'20270102-102915-16d1',NULL,'{"detail":"","fate":"waiting","gid":1000,"mishaps":0,"next_run":1,"not_before":0.0,"ran_s":0.0,"runs":[],"submitted":1798885755.7476277,"tenant":"vision","ticket":{"folder":"/home/alice/submissions/20270102-102915-16d1","gpu_memory_mib":0,"grace_s":120.0,"is_shoals":true,"least":1,"model":"","most":1,"name":"waiting","priority":0,"profile":"","resumable":true,"submission":"20270102-102915-16d1","time_limit_s":0.0,"workload":"674f8a2f7765775b"},"too_small_mib":0,"uid":1000,"user":"alice"}');
CREATE TABLE notes (key TEXT PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "notes" VALUES('slices/GPU-fake-0','{"boot":"00000000-0000-0000-0000-000000000000","deeds":[{"instance":5,"profile":"3g.20gb","start":4},{"instance":1,"profile":"4g.20gb","start":0}]}');
INSERT INTO "notes" VALUES('policy','{"abandoned":[0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0],"ended":[0.0,0.0,0.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0],"format":"Shoal scheduler state","jobs":[[2,9.525720346632987,6.700410297938755,1798885755.643734,false]],"leads":[],"usage":[["vision",11.764005763190132]],"version":1,"workloads":[["1000/153f3bc3654cd21f",1,{"A100-40GB/4g.20gb":[1.791759469228055,2.0]},{}],["1000/4c00cb3bfcb85b85",1,{"A100-40GB/3g.20gb":[1.6094379124341003,2.0]},{}]]}');
CREATE TABLE usage (tenant TEXT, day INTEGER, gpu_seconds REAL NOT NULL, PRIMARY KEY (tenant, day));
INSERT INTO "usage" VALUES('vision',20820,5.05828990255083343896e+00);
CREATE INDEX jobs_by_end ON jobs (ended);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;
