PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE idlers (id INTEGER PRIMARY KEY, conveyor TEXT, idler TEXT, UNIQUE (conveyor, idler));
INSERT INTO idlers VALUES(1,'cv01','001');
INSERT INTO idlers VALUES(2,'cv01','002');
CREATE TABLE periods (
    id INTEGER PRIMARY KEY AUTOINCREMENT, step_s INTEGER, start_s INTEGER, UNIQUE (step_s, start_s)
);
INSERT INTO periods VALUES(1,10,1798848000);
INSERT INTO periods VALUES(2,120,1798848000);
INSERT INTO periods VALUES(3,900,1798848000);
INSERT INTO periods VALUES(4,3600,1798848000);
INSERT INTO periods VALUES(5,43200,1798848000);
INSERT INTO periods VALUES(6,10,1798851600);
INSERT INTO periods VALUES(7,120,1798851600);
INSERT INTO periods VALUES(8,900,1798851600);
INSERT INTO periods VALUES(9,3600,1798851600);
INSERT INTO periods VALUES(10,10,1798855200);
INSERT INTO periods VALUES(11,120,1798855200);
INSERT INTO periods VALUES(12,900,1798855200);
INSERT INTO periods VALUES(13,3600,1798855200);
INSERT INTO periods VALUES(14,10,1798858800);
INSERT INTO periods VALUES(15,120,1798858800);
INSERT INTO periods VALUES(16,900,1798858800);
INSERT INTO periods VALUES(17,3600,1798858800);
INSERT INTO periods VALUES(18,10,1798862400);
INSERT INTO periods VALUES(19,120,1798862400);
INSERT INTO periods VALUES(20,900,1798862400);
INSERT INTO periods VALUES(21,3600,1798862400);
INSERT INTO periods VALUES(22,10,1798866000);
INSERT INTO periods VALUES(23,120,1798866000);
INSERT INTO periods VALUES(24,900,1798866000);
INSERT INTO periods VALUES(25,3600,1798866000);
CREATE TABLE trend (
    period INTEGER, idler INTEGER, severity_peak INTEGER,
    ok_s NUMERIC, watch_s NUMERIC, alarm_s NUMERIC, stopped_s NUMERIC, unknown_s NUMERIC, severity_sum NUMERIC, envsi_sum NUMERIC, envsi_s NUMERIC, baseline_sum NUMERIC, baseline_s NUMERIC, PRIMARY KEY (period, idler)
) WITHOUT ROWID;
INSERT INTO trend VALUES(1,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(2,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(3,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(4,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(5,1,70,2,0,2,1,0,140,0,0,0,0);
INSERT INTO trend VALUES(5,2,30,0,1,0,0,0,30,0,0,0,0);
INSERT INTO trend VALUES(6,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(7,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(8,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(9,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(10,1,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO trend VALUES(11,1,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO trend VALUES(12,1,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO trend VALUES(13,1,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO trend VALUES(14,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(15,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(16,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(17,1,70,0,0,1,0,0,70,0,0,0,0);
INSERT INTO trend VALUES(18,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(19,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(20,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(21,1,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO trend VALUES(22,2,30,0,1,0,0,0,30,0,0,0,0);
INSERT INTO trend VALUES(23,2,30,0,1,0,0,0,30,0,0,0,0);
INSERT INTO trend VALUES(24,2,30,0,1,0,0,0,30,0,0,0,0);
INSERT INTO trend VALUES(25,2,30,0,1,0,0,0,30,0,0,0,0);
CREATE TABLE log (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, idler INTEGER, routine INTEGER,
    entry TEXT, spectrum TEXT
);
INSERT INTO log VALUES(1,'147625e0-1fc9-4d9b-9a73-1724af834b2b',1,1,'{"event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T00:00:00.000Z","condition":"ok","id":"147625e0-1fc9-4d9b-9a73-1724af834b2b","previous":null}}',NULL);
INSERT INTO log VALUES(2,'ca55d73b-6e0a-45af-a89e-506791303ed2',1,0,'{"event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T01:00:00.000Z","condition":"alarm","fault":"outer_race","stage":"incipient","severity":70,"id":"ca55d73b-6e0a-45af-a89e-506791303ed2","previous":"ok"}}','{"start_hz":0.0,"step_hz":17.5,"amplitudes":[1.0,25.0],"fault_lines_hz":{"outer_race":17.5}}');
INSERT INTO log VALUES(3,'e0928f71-c828-4ece-affa-8253ef99a501',1,1,'{"event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T02:00:00.000Z","condition":"stopped","fault":"outer_race","stage":"incipient","severity":70,"held":"alarm","id":"e0928f71-c828-4ece-affa-8253ef99a501","previous":"alarm"}}',NULL);
INSERT INTO log VALUES(4,'4c24dcb9-24b0-4aa6-9e4a-eb7818fb95f5',1,1,'{"event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T03:00:00.000Z","condition":"alarm","fault":"outer_race","stage":"incipient","severity":70,"id":"4c24dcb9-24b0-4aa6-9e4a-eb7818fb95f5","previous":"stopped"},"resumed":true}',NULL);
INSERT INTO log VALUES(5,'74fb994a-5245-4f9f-a21d-1a0c8d2aa2ee',1,0,'{"kind":"replaced","event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T04:00:00.000Z","condition":"alarm","fault":"outer_race","stage":"incipient","severity":70,"id":"74fb994a-5245-4f9f-a21d-1a0c8d2aa2ee","previous":"alarm"},"note":"WO 17"}',NULL);
INSERT INTO log VALUES(6,'57cc7072-99a5-457b-8737-0abf5eb52e23',1,0,'{"event":{"conveyor":"cv01","idler":"001","time":"2027-01-02T04:00:03.600Z","condition":"ok","id":"57cc7072-99a5-457b-8737-0abf5eb52e23","previous":"alarm"}}',NULL);
INSERT INTO log VALUES(7,'240e9f43-904e-4687-b7f8-e10d33f8e2a0',2,0,'{"event":{"conveyor":"cv01","idler":"002","time":"2027-01-02T05:00:00.000Z","condition":"watch","fault":"cage","severity":30,"id":"240e9f43-904e-4687-b7f8-e10d33f8e2a0","previous":null}}',NULL);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('periods',25);
CREATE INDEX log_by_idler ON log (idler);
CREATE INDEX log_by_both ON log (idler, routine);
CREATE INDEX log_by_routine ON log (routine)
;
COMMIT;
PRAGMA user_version = 1;
