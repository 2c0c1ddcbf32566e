/* Needs splicing: each seed in corpus/puzzles/splice has one of the two keys, known only by their hashes. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static int has_key(const uint8_t *data, size_t size, uint32_t wanted) {
    for (size_t start = 0; start + 8 <= size; start++) {
        uint32_t value = 7;
        for (size_t at = start; at < start + 8; at++) value = (value ^ data[at]) * 0x01000193;
        if (value == wanted) return 1;
    }
    return 0;
}

static volatile int keys;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    keys = 0;
    if (has_key(data, size, 0x376de414)) keys += 1;
    if (has_key(data, size, 0xdd1e475b)) keys += 2;
    if (keys == 3) abort();
    return 0;
}
