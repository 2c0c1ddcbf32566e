// Linked last into each module of a coverage build. It moves the module's counters into a file, where every fork counts
// and no kill loses them. The file has a page of offsets, the counters, the bitmaps, and an empty profile to put them in.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PAGE 4096

// Each section then starts on a page, and ends with one of padding.
__asm__(".pushsection __llvm_prf_cnts, \"awR\", @progbits, unique, 1\n.balign 4096\n.zero 4096\n.popsection\n"
        ".pushsection __llvm_prf_bits, \"awR\", @progbits, unique, 2\n.balign 4096\n.zero 4096\n.popsection");

HIDDEN extern char __start___llvm_prf_cnts[], __stop___llvm_prf_cnts[], __start___llvm_prf_bits[], __stop___llvm_prf_bits[];
// With this defined, LLVM's runtime writes no profile of its own. Rust links that part anyway, and it is told not to.
HIDDEN __attribute__((weak)) int __llvm_profile_runtime;
void __llvm_profile_set_dumped(void);
uint64_t __llvm_profile_get_size_for_buffer(void);
int __llvm_profile_write_buffer(char *);

static int open_file(const char *folder, int module) {
    char path[4096];
    snprintf(path, sizeof path, "%s/squall-profile-%d", folder, module);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

__attribute__((constructor(1))) static void share(void) {
    static const char marks[2][17] = {"squall's counter", "squall's bitmaps"};
    char *starts[] = {__start___llvm_prf_cnts, __start___llvm_prf_bits};
    uint64_t lens[] = {__stop___llvm_prf_cnts - starts[0], __stop___llvm_prf_bits - starts[1]};
    uint64_t size = __llvm_profile_get_size_for_buffer(), total = PAGE + lens[0] + lens[1] + size;
    int file = open_file(getenv("TMPDIR"), MODULE);
    char *all = ftruncate(file, total) ? MAP_FAILED : mmap(0, total, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (all == MAP_FAILED) perror("squall: cannot share the profile"), _exit(2);
    char *profile = all + total - size;
    for (int part = 0; part < 2; part++) memcpy(starts[part], marks[part], 16);
    __llvm_profile_write_buffer(profile);
    for (int part = 0; part < 2; part++) {
        ((uint64_t *)all)[part] = lens[part];
        ((uint64_t *)all)[2 + part] = (char *)memmem(profile, size, marks[part], 16) - profile;
        mmap(starts[part], lens[part], PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, PAGE + part * lens[0]);
    }
    __llvm_profile_set_dumped();
    munmap(all, total);
    close(file);
}

#ifdef MODULES
// A file that was made only in a run, as a plug-in's would be, is cleaned away after it.
static void make_files(void) {
    for (int module = 0; module < MODULES; module++) close(open_file("..", module));
}
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = make_files;
#endif
