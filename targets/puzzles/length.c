/* Needs long inputs: nothing rewards the way to 5,000 bytes. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > 5000) abort();
    return 0;
}
