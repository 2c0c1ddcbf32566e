/* Needs the operands of strncmp, strstr and strcasecmp. They have spaces, so they are not taken as tokens. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char text[128] = {0};
    memcpy(text, data, size < sizeof text ? size : sizeof text - 1);
    if (strncmp(text, "gale warning ", 13) != 0) return 0;
    const char *area = strstr(text + 13, "sea area ");
    if (area && strcasecmp(area + 9, "german bight") == 0) abort();
    return 0;
}
