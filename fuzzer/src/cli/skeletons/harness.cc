#include <cstddef>
#include <cstdint>
#include <string>

// Called for each input. It should free what it allocates, and not depend on earlier calls.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    std::string input(data, data + size);
    // Call your code here, such as: parse(input);
    return 0;
}
