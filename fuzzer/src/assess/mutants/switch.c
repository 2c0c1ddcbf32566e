// Linked into a program whose mutants are switched at run time. Squall shares this memory through a file. It writes
// the number of the active mutant there, and reads a byte for each mutant that says whether a run has reached it.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef PAGES
__attribute__((aligned(4096))) unsigned char __squall_switches[PAGES * 4096];

static void share(void) {
    int file = open("../squall-switches", O_RDWR | O_CREAT, 0600), len = sizeof __squall_switches;
    if (ftruncate(file, len) || mmap(__squall_switches, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        perror("squall: cannot share the mutants"), _exit(2);
    close(file);
}
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = share;
#endif
