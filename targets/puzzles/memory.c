/* Needs the operands of memcmp. The key is computed, so it is nowhere in the program. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static volatile uint8_t start = 17;
    uint8_t key[20];
    for (size_t index = 0; index < sizeof key; index++) key[index] = (uint8_t)(start + index * 37);
    if (size >= 2 + sizeof key && memcmp(data + 2, key, sizeof key) == 0) abort();
    return 0;
}
