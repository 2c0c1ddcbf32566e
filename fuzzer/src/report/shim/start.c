#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Some of this code runs before a sanitizer is ready, so none of it is instrumented. */
#define PLAIN __attribute__((no_sanitize("address", "undefined")))

enum effect { ERROR, FULL, SHORT, TRICKLE, RESET, END, STALL, DELAY, DROP, DUPLICATE, REORDER };

/* Each fault fails call number `ordinal` among the calls with the same size, descriptor or flags. */
static struct fault {
    const char *call;
    unsigned long detail;
    unsigned ordinal;
    enum effect effect;
    int error;
    unsigned bytes;
    int lasting;
    unsigned seen;
} faults[] = {
PLAN};

static int armed;

PLAIN static struct fault *due(const char *call, unsigned long detail) {
    struct fault *found = NULL;
    for (struct fault *fault = faults; armed && fault < faults + sizeof faults / sizeof *faults; fault++) {
        if (strcmp(fault->call, call) != 0) continue;
        int repeats = fault->seen >= fault->ordinal && fault->lasting && (*call == '*' || fault->detail == detail);
        if ((fault->detail == detail && ++fault->seen == fault->ordinal) || repeats) found = fault;
    }
    return found;
}
