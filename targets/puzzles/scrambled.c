/* Needs progress within a comparison: neither operand is anywhere in the input. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile uint32_t factor = 2654435761u;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t word;
    uint8_t plain[12];
    if (size < 16) return 0;
    memcpy(&word, data, sizeof word);
    if (word * factor + 7 != 0x5eaf00d5) return 0;
    for (size_t at = 0; at < sizeof plain; at++) plain[at] = (uint8_t)((data[4 + at] ^ 0x5c) + 3 * at);
    if (memcmp(plain, "trade winds!", sizeof plain) == 0) abort();
    return 0;
}
