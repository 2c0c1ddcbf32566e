/* Needs an operand that the target computes: a magic number behind a checksum. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t stored, sum = 1;
    if (size < 8) return 0;
    memcpy(&stored, data, sizeof stored);
    for (size_t at = 4; at < size; at++) sum = sum * 31 + data[at];
    if (stored == sum) abort();
    return 0;
}
