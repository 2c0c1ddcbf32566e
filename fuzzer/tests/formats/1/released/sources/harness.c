/* A harness with one bug of each ordinary kind. The input's first word chooses the bug. */
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define STARTS(word) (size >= sizeof word - 1 && memcmp(data, word, sizeof word - 1) == 0)

static volatile int sink;
static void *volatile kept;

static void overflow(void) {
    char *volatile block = malloc(8);
    block[8] = 1;
    free(block);
}

static void leak(void) {
    kept = malloc(24);
    kept = NULL;
}

static void spin(void) {
    for (;;) sink = 1;
}

static void wrap(void) {
    sink = INT_MAX;
    sink = sink + 1;
}

static void fire(void) { abort(); }

static void repaired(void) {
#ifdef BEFORE_THE_FIX
    abort();
#endif
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int is_armed;
    if (STARTS("overflow")) overflow();
    if (STARTS("leak")) leak();
    if (STARTS("spin")) spin();
    if (STARTS("wrap")) wrap();
    if (STARTS("repaired")) repaired();
    if (STARTS("arm")) is_armed = 1;
    if (STARTS("fire") && is_armed) fire();
    return 0;
}
