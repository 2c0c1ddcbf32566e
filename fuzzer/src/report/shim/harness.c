
int __real_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
PLAIN int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int inputs;
    armed = inputs++ == FAULTED_INPUT && !getenv("NO_FAULTS");
    int result = __real_LLVMFuzzerTestOneInput(data, size);
    armed = 0;
    return result;
}
