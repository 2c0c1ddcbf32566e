# This is the only member of an archive, so the linker takes it only for a program with no main of its own. The runtime
# then finds __squall_harness_main, and runs the harness in place of main. The jump makes a missing harness a link error.
        .text
        .globl main, __squall_harness_main
main:
__squall_harness_main:
        jmp LLVMFuzzerTestOneInput@PLT

        .section .note.GNU-stack, "", @progbits
