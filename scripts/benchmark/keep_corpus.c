/* libFuzzer deletes a corpus file when it finds a shorter one. That would move its discoveries later on the
 * curve that file times give, so the benchmark links it with an unlink that keeps the file. */
int __wrap_unlink(const char *path) { return 0; }
