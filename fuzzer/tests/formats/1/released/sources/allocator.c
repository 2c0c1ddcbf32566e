/* A program that meets a failed allocation in three ways: it recovers, it stops on purpose, and it crashes. */
#include <stdlib.h>

static char *volatile block;
static volatile int has_no_cache;

static void recover(void) {
    if (!(block = malloc(10))) has_no_cache = 1;
    free(block);
}

static void stop(void) {
    if (!(block = malloc(20))) abort();
    free(block);
}

static void crash(void) {
    block = malloc(30);
    block[0] = 1;
    free(block);
}

int main(void) {
    recover();
    stop();
    crash();
    return 0;
}
