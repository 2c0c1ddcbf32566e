// Linked last into each module of a coverage build. It moves the module's counters into a shared file, so that every
// forked process counts there and a killed process loses nothing. The file has a page that starts with the sizes of the
// counters and of the MC/DC bitmaps, then the counters, and then the bitmaps.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PAGE 4096

// This makes each of the two sections start on a page boundary and end with a page of padding.
__asm__(".pushsection __llvm_prf_cnts, \"awR\", @progbits, unique, 1\n.balign 4096\n.zero 4096\n.popsection\n"
        ".pushsection __llvm_prf_bits, \"awR\", @progbits, unique, 2\n.balign 4096\n.zero 4096\n.popsection");

HIDDEN extern char __start___llvm_prf_cnts[], __stop___llvm_prf_cnts[], __start___llvm_prf_bits[], __stop___llvm_prf_bits[];
// Defining this symbol keeps out the part of LLVM's runtime that writes a profile at exit. rustc links that part anyway,
// so the runtime is also told that the profile has been written.
HIDDEN __attribute__((weak)) int __llvm_profile_runtime;
void __llvm_profile_set_dumped(void);

static int open_file(const char *folder, int module) {
    char path[4096];
    snprintf(path, sizeof path, "%s/squall-profile-%d", folder, module);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

__attribute__((constructor(1))) static void share(void) {
    char *starts[] = {__start___llvm_prf_cnts, __start___llvm_prf_bits};
    uint64_t lens[] = {__stop___llvm_prf_cnts - starts[0], __stop___llvm_prf_bits - starts[1]};
    int file = open_file(getenv("TMPDIR"), MODULE);
    int failed = ftruncate(file, PAGE + lens[0] + lens[1]) || pwrite(file, lens, sizeof lens, 0) != sizeof lens;
    for (int part = 0; part < 2 && !failed; part++) {
        off_t offset = PAGE + part * lens[0];
        failed = mmap(starts[part], lens[part], PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset) == MAP_FAILED;
    }
    if (failed) perror("squall: cannot share the profile"), _exit(2);
    __llvm_profile_set_dumped();
    close(file);
}

#ifdef MODULES
// Files that a run makes are removed after that run. So the program makes every module's file as it starts, in case
// the module is a plug-in that only a run loads.
static void make_files(void) {
    for (int module = 0; module < MODULES; module++) close(open_file("..", module));
}
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = make_files;
#endif
