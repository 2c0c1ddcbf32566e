//! The runtime's own `memcpy` and its relatives, which the compiler calls for copies and comparisons. The target's
//! versions may be instrumented, or intercepted by a sanitizer.

core::arch::global_asm!(
    ".text",
    // None of them uses the stack, so one unwinding record covers them all.
    ".cfi_startproc",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memmove: mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy",
    "    mov rax, rdi",
    "2:  mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 2b; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "bcmp: memcmp: xor eax, eax",
    "3:  test rdx, rdx; jz 4f",
    "    movzx eax, byte ptr [rdi]; movzx ecx, byte ptr [rsi]; inc rdi; inc rsi; dec rdx; sub eax, ecx; jz 3b",
    "4:  ret",
    "strlen: mov rax, -1",
    "5:  inc rax; cmp byte ptr [rdi + rax], 0; jne 5b; ret",
    ".cfi_endproc",
);
