/* Needs the cases of a switch. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile int state;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t tag;
    if (size < sizeof tag) return 0;
    memcpy(&tag, data, sizeof tag);
    switch (tag) {
    case 0x1badb002: state += 1; break;
    case 0x4b1d5eed: state *= 3; break;
    case 0x7e57ab1e: abort();
    case 0xc0ffee42: state ^= 9; break;
    }
    return 0;
}
