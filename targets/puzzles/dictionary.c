/* Needs corpus/puzzles/dictionary.dict: the program holds only the keyword's hash. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint32_t value = 7;
    if (size < 9) return 0;
    for (size_t at = 0; at < 9; at++) value = (value ^ data[at]) * 0x01000193;
    if (value == 0x17dcbc33) abort();
    return 0;
}
