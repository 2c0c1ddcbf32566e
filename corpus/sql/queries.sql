WITH RECURSIVE hours(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM hours WHERE n < 5)
SELECT n, sum(n) OVER (ORDER BY n), printf('%05d', n), json_array(n, upper('x')) FROM hours;
