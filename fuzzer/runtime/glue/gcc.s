# gcc has no inline counters. It calls __sanitizer_cov_trace_pc in each block instead. This file is linked into each
# executable and shared library that gcc builds, and counts in a table of that object's own, indexed by the call's address.
    .section __sancov_cntrs, "awR", @progbits
    .balign 4096
counters:
    .zero 65536

    .section .squall.text, "ax", @progbits
    .globl __sanitizer_cov_trace_pc
    .hidden __sanitizer_cov_trace_pc
__sanitizer_cov_trace_pc:
    lea counters(%rip), %rdx
    mov (%rsp), %rax
    sub %rdx, %rax
    shr $2, %rax
    movzwl %ax, %eax
    incb (%rdx, %rax)
    ret

# Floating-point operands are not logged.
    .globl __sanitizer_cov_trace_cmpf, __sanitizer_cov_trace_cmpd
    .hidden __sanitizer_cov_trace_cmpf, __sanitizer_cov_trace_cmpd
__sanitizer_cov_trace_cmpf:
__sanitizer_cov_trace_cmpd:
    ret

register:
    lea counters(%rip), %rdi
    jmp __sanitizer_cov_8bit_counters_init

    .section .init_array.00002, "aw"
    .balign 8
    .quad register

# Marks the file as one of gcc's.
    .section .squall.gcc, "R", @progbits
    .byte 0

    .section .note.GNU-stack, "", @progbits
