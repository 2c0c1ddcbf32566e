/* Runs the input as SQL on a new SQLite database, by default in a file. */
#include <sqlite3.h>
#include <stdint.h>
#include <stddef.h>

#ifndef DATABASE
#define DATABASE "fuzz.db"
#endif

static int is_too_long(void *steps) { return ++*(int *)steps > 200; }

/* A pragma or another database could change the process for later inputs. */
static int authorize(void *unused, int action, const char *a, const char *b, const char *c, const char *d) {
    return action == SQLITE_PRAGMA || action == SQLITE_ATTACH ? SQLITE_DENY : SQLITE_OK;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) { return sqlite3_initialize(); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *sql = sqlite3_mprintf("%.*s", (int)size, (const char *)data);
    sqlite3 *database = NULL;
    int steps = 0;
    if (sql && sqlite3_open(DATABASE, &database) == SQLITE_OK) {
#ifdef PRELUDE
        sqlite3_exec(database, PRELUDE, NULL, NULL, NULL);
#endif
        sqlite3_limit(database, SQLITE_LIMIT_LENGTH, 50000);
        sqlite3_limit(database, SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 200);
        sqlite3_progress_handler(database, 100, is_too_long, &steps);
        sqlite3_set_authorizer(database, authorize, NULL);
        sqlite3_exec(database, sql, NULL, NULL, NULL);
    }
    sqlite3_close(database);
    sqlite3_free(sql);
    return 0;
}
