/* Needs input-to-state on integers: a 64-bit constant, then a big-endian 32-bit one. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t magic;
    if (size < 12) return 0;
    memcpy(&magic, data, sizeof magic);
    if (magic != 0x5ca1ab1e0ddba115) return 0;
    uint32_t version = (uint32_t)data[8] << 24 | data[9] << 16 | data[10] << 8 | data[11];
    if (version == 0xfeedface) abort();
    return 0;
}
