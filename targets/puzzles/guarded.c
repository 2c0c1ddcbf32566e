/* Needs a checksum to be mended in each mutant: the bug lies several comparisons behind an Adler-32. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile int depth;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t stored, low = 1, high = 0;
    if (size < 20) return 0;
    memcpy(&stored, data, sizeof stored);
    for (size_t at = 4; at < size; at++) {
        low = (low + data[at]) % 65521;
        high = (high + low) % 65521;
    }
    if (__builtin_bswap32(stored) != (high << 16 | low)) return 0;
    if (memcmp(data + 4, "gale", 4) != 0) return 0;
    depth = 1;
    if (data[9] != 'w') return 0;
    depth = 2;
    if (memcmp(data + 12, "force 10", 8) == 0) abort();
    return 0;
}
