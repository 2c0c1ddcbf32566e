/* The baseline for faults: while the harness runs, allocations fail at random, by a hash of its input.
 *
 * To judge a result, ALLOWED has a bit for each failure that may happen, and makes it print their stacks. */
#include <errno.h>
#include <sanitizer/common_interface_defs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t state, odds, allowed;
static int failures, shows;

static int fails(void) {
    if (odds == 0) return 0;
    state = state * 6364136223846793005u + 1442695040888963407u;
    if ((state >> 33) % odds != 0 || !(allowed >> failures++ % 64 & 1)) return 0;
    if (shows) {
        uint64_t kept = odds;
        odds = 0;
        fputs("FAILED\n", stderr);
        __sanitizer_print_stack_trace();
        odds = kept;
    }
    errno = ENOMEM;
    return 1;
}

void *__interceptor_malloc(size_t), *__interceptor_calloc(size_t, size_t), *__interceptor_realloc(void *, size_t);
char *__interceptor_strdup(const char *);
void *malloc(size_t size) { return size && fails() ? NULL : __interceptor_malloc(size); }
void *calloc(size_t count, size_t size) { return count && size && fails() ? NULL : __interceptor_calloc(count, size); }
void *realloc(void *old, size_t size) { return size && fails() ? NULL : __interceptor_realloc(old, size); }
char *strdup(const char *text) { return fails() ? NULL : __interceptor_strdup(text); }

int __real_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    shows = getenv("ALLOWED") != NULL, allowed = shows ? (uint64_t)atoll(getenv("ALLOWED")) : UINT64_MAX, failures = 0, state = 0;
    for (size_t at = 0; at < size; at++) state = (state ^ data[at]) * 0x100000001b3u + 1;
    /* One in 16, 64, 256 or 1,024, so that both short and long runs get a few. The empty input has to pass. */
    odds = size ? 16u << 2 * (state * 0x9e3779b97f4a7c15u >> 62) : 0;
    int result = __real_LLVMFuzzerTestOneInput(data, size);
    odds = 0;
    return result;
}
