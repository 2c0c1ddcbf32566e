/* Needs the twin's steady sample: this overflow opens no new edge, and the fast variant survives it. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static volatile uint8_t last;
    if (size < 2) return 0;
    volatile uint8_t *table = calloc(509, 1);
    last = table[data[0] + data[1]];
    free((void *)table);
    return 0;
}
