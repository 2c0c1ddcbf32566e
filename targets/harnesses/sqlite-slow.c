/* A slow target: it fills a table, which takes about 50 ms, before each input. */
#define PRELUDE                                                                                                 \
    "CREATE TABLE days(n, name); CREATE INDEX by_name ON days(name);"                                           \
    "WITH RECURSIVE all_days(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM all_days WHERE n < 36000) "            \
    "INSERT INTO days SELECT n, printf('%x', n * 7919 % 36000) FROM all_days"
#include "sqlite.c"
