/* Does nothing but count, so that what remains is the fuzzer's own cost for each run. */
#include <stdint.h>
#include <stdio.h>

static size_t runs, bytes;

__attribute__((destructor)) static void report(void) { fprintf(stderr, "mean length: %f\n", (double)bytes / runs); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    runs++;
    bytes += size;
    return 0;
}
