CREATE TABLE readings(id INTEGER PRIMARY KEY, station TEXT, wind REAL);
CREATE INDEX by_station ON readings(station);
BEGIN;
INSERT INTO readings(station, wind) VALUES ('harbour', 12.5), ('hill', 31), ('harbour', NULL);
UPDATE readings SET wind = wind * 2 WHERE station LIKE 'h%r';
COMMIT;
SELECT station, max(wind), group_concat(id) FROM readings GROUP BY 1 ORDER BY 2;
