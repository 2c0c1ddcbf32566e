/* Wraps a harness, and overflows a block after any input that has a mark in it. That gives a correct library crashes to
 * sort and to minimise. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int __real_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int result = __real_LLVMFuzzerTestOneInput(data, size);
    volatile char *block = malloc(1);
    block[memmem(data, size, "<<the mark>>", 12) ? 1 : 0] = 1;
    free((void *)block);
    return result;
}
