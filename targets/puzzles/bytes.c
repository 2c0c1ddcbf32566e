/* Needs edge feedback: each right byte opens a new branch. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Through a table, so that no comparison shows which byte is wanted. */
    static volatile uint8_t step[256] = {['g'] = 1, ['u'] = 2, ['s'] = 3, ['t'] = 4, ['y'] = 5};
    if (size >= 5 && step[data[0]] == 1 && step[data[1]] == 2 && step[data[2]] == 3 && step[data[3]] == 4 &&
        step[data[4]] == 5)
        abort();
    return 0;
}
