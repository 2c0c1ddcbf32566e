/* For the coverage build: runs the target on each file named on standard input. A harness is called in this process.
 * A whole program is linked with --wrap=main and forked, with the file in place of its last argument. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((weak)) int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);
__attribute__((weak)) int __real_main(int argc, char **argv);

static char *next_path(void) {
    static char paths[1 << 24];
    static int started;
    if (started++) return strtok(NULL, "\n");
    return fread(paths, 1, sizeof paths - 1, stdin) ? strtok(paths, "\n") : NULL;
}

int __wrap_main(int argc, char **argv) {
    while ((argv[argc - 1] = next_path())) {
        if (fork() == 0) return alarm(5), __real_main(argc, argv);
        wait(NULL);
    }
    return 0;
}

__attribute__((weak)) int main(int argc, char **argv) {
    static uint8_t input[1 << 24];
    if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
    for (char *path; (path = next_path());) {
        FILE *file = fopen(path, "rb");
        if (!file) return perror(path), 1;
        size_t size = fread(input, 1, sizeof input, file);
        fclose(file);
        uint8_t *exact = memcpy(malloc(size), input, size);
        LLVMFuzzerTestOneInput(exact, size);
        free(exact);
    }
    return 0;
}
