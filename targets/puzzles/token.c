/* Needs a token from the program's constant data: the keyword is compared only by its hash. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static uint64_t hash(const volatile char *text, size_t size) {
    uint64_t value = 7;
    for (size_t at = 0; at < size; at++) value = (value ^ (uint8_t)text[at]) * 0x9e3779b97f4a7c15;
    return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *volatile keyword = "anticyclone";
    if (size >= 11 && hash((const char *)data, 11) == hash(keyword, 11)) abort();
    return 0;
}
