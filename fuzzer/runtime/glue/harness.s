# The only member of an archive, so the linker takes it only for a program with no main of its own. The runtime sees
# that it is there, and runs the harness in its place. The jump makes a missing harness a link error.
        .text
        .globl main, __squall_harness_main
main:
__squall_harness_main:
        jmp LLVMFuzzerTestOneInput@PLT

        .section .note.GNU-stack, "", @progbits
