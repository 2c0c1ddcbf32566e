/* For each file named on standard input that crashes a harness with planted bugs: prints its path, and the one bug
   whose patch makes the crash go away. A file that needs two patches, or is cured by either of two, is left out. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size);
void *malloc(size_t size);
void free(void *block);

enum { PASSED, CRASHED, TIMED_OUT };

/* The report itself would take longer than the run. */
void __asan_on_error(void) { _exit(1); }

static int run(const char *data, size_t size, unsigned long patches) {
    int status;
    if (_Fork() == 0) {
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
        close(2);
        patched = patches;
        LLVMFuzzerTestOneInput(data, size);
        _exit(0);
    }
    wait(&status);
    return status == 0 ? PASSED : WIFSIGNALED(status) && WTERMSIG(status) == SIGVTALRM ? TIMED_OUT : CRASHED;
}

int main(int argc, char **argv) {
    static char path[4096], contents[1 << 16];
    while (argc == 2 && fgets(path, sizeof path, stdin)) {
        path[strcspn(path, "\n")] = 0;
        FILE *file = fopen(path, "rb");
        size_t size = fread(contents, 1, sizeof contents, file);
        char *data = memcpy(malloc(size), contents, size);
        int cures = 0, cure = 0;
        if (size < sizeof contents && run(data, size, 0) == CRASHED) {
            for (int bug = 0; bug < (int)strtoul(argv[1], NULL, 10); bug++)
                if (run(data, size, 1ul << bug) == PASSED) cures++, cure = bug;
        }
        if (cures == 1) printf("%d %s\n", cure, path);
        fflush(stdout);
        fclose(file);
        free(data);
    }
    _exit(0);
}
