# Linked last into every executable and shared library. It works with or without the runtime, so an instrumented
# library also loads into an ordinary program.

# Marks the end of this object's counters, then pads them to whole pages, which the runtime maps shared memory over.
        .section __sancov_cntrs, "awR", @progbits, unique, 1
counters_end:
        .byte 0
        .section __sancov_cntrs, "awR", @progbits, unique, 2
        .balign 4096

# The tables of program counters and of control flow get whole pages too, so that they can be made read-only.
        .section __sancov_pcs, "awR", @progbits, unique, 3
        .balign 4096
        .section __sancov_cfs, "awR", @progbits, unique, 4
        .balign 4096

        .text
        .weak __squall_register, __squall_plugin, __real_dlopen

        .globl __sanitizer_cov_8bit_counters_init
        .hidden __sanitizer_cov_8bit_counters_init
__sanitizer_cov_8bit_counters_init:
        mov __squall_register@GOTPCREL(%rip), %rax
        test %rax, %rax
        jz 1f
        lea counters_end(%rip), %rsi
        jmp *%rax
1:      ret

# Each is called with the bounds of its table. Squall reads the tables from the file, and never from memory. Making them
# read-only keeps them out of the snapshot that rewinding restores. If that fails, runs are only slower.
        .globl __sanitizer_cov_pcs_init, __sanitizer_cov_cfs_init
        .hidden __sanitizer_cov_pcs_init, __sanitizer_cov_cfs_init
__sanitizer_cov_pcs_init:
__sanitizer_cov_cfs_init:
        sub %rdi, %rsi
        and $-4096, %rsi
        mov $1, %edx                    # PROT_READ
        mov $10, %eax                   # mprotect
        syscall
        ret

# Ends with a jump, so that dlopen still searches the run path of the object that called it.
        .globl __wrap_dlopen
        .hidden __wrap_dlopen
__wrap_dlopen:
        mov __squall_plugin@GOTPCREL(%rip), %rax
        test %rax, %rax
        jz 1f
        push %rsi
        call *%rax
        pop %rsi
        mov %rax, %rdi
1:      jmp *__real_dlopen@GOTPCREL(%rip)

        .section .note.GNU-stack, "", @progbits
