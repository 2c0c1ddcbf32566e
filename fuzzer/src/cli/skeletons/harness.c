#include <stddef.h>
#include <stdint.h>

/* Called for each input. It should free what it allocates, and not depend on earlier calls. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Call your code here, such as: parse(data, size); */
    return 0;
}
