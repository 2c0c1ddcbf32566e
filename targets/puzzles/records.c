/* Needs lengths and checksums kept right, from corpus/puzzles/records. A record is a big-endian 32-bit length, a tag,
 * a body, and the CRC-32 of the tag and body. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static uint32_t read_u32(const uint8_t *at) { return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]; }

static uint32_t crc32(const uint8_t *data, size_t size) {
    uint32_t sum = ~0u;
    for (size_t bit = 0; bit < size * 8; bit++) sum = sum >> 1 ^ (0xedb88320 & -((sum ^ data[bit / 8] >> bit % 8) & 1));
    return ~sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *name = NULL;
    size_t name_size = 0;
    while (size >= 12) {
        size_t length = read_u32(data);
        if (length > size - 12 || crc32(data + 4, length + 4) != read_u32(data + 8 + length)) return 0;
        if (memcmp(data + 4, "NAME", 4) == 0) name = data + 8, name_size = length;
        if (memcmp(data + 4, "STOP", 4) == 0 && name_size > 40 && memcmp(name, "hurricane", 9) == 0) abort();
        data += 12 + length;
        size -= 12 + length;
    }
    return 0;
}
