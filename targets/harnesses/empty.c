/* Does nothing, so that what remains is the fuzzer's own cost for each run. */
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return 0; }
