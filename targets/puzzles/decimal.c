/* Needs an operand written as decimal text. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char text[32] = {0};
    memcpy(text, data, size < sizeof text ? size : sizeof text - 1);
    if (strtol(text, NULL, 10) == 1013250417) abort();
    return 0;
}
