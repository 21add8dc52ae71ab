/* A freestanding program with every shape of block that counting must get right. */
    .globl _start
_start:
    mov $1000, %r12d
1:  call leaf                       /* calls, returns and a loop */
    lea leaf(%rip), %rax
    call *%rax
    dec %r12d
    jnz 1b

    lea buffer(%rip), %rdi          /* rep: several times, never, and ended by a comparison */
    mov $300, %ecx
    mov $7, %al
    rep stosb
    xor %ecx, %ecx
    rep stosb
    lea buffer(%rip), %rdi
    mov $1000, %ecx
    repe scasb

    .rept 3000                      /* more than one translation can hold, across pages */
    add $1, %rbx
    .endr
    mov $39, %eax                   /* instructions that leave the engine */
    syscall
    cpuid
    rdtsc

#ifdef INTERPRETED
    .rept 100
    vpaddd buffer(%rip), %ymm1, %ymm1
    pdep %rax, %rbx, %rcx
    addsd %xmm2, %xmm3
    .endr
    vmovd %r12d, %xmm0              /* a store into the running block */
    vpextrb $0, %xmm0, 5f + 1(%rip)
5:  mov $9, %al
#endif

#ifdef SELF_MODIFYING
    mov $50, %r12d
2:  mov %r12b, 3f + 1(%rip)         /* a store into the running block */
    nop
3:  mov $0, %al
    add %al, %r13b
    dec %r12d
    jnz 2b
#endif

#ifdef FAULTING
    mov $13, %eax                   /* rt_sigaction(SIGSEGV), then faults in mid-block */
    mov $11, %edi
    lea action(%rip), %rsi
    xor %edx, %edx
    mov $8, %r10d
    syscall
    mov $20, %r12d
4:  xor %ecx, %ecx
#ifdef INTERPRETED
    vmovd %xmm0, (%rcx)
#else
    mov %ecx, (%rcx)
#endif
    nop
    dec %r12d
    jnz 4b
#endif

    mov $60, %eax
    movzbl %r13b, %edi
    syscall

leaf:
    ret
skip_store:
#ifdef INTERPRETED
    addq $2, 168(%rdx)
#endif
    addq $2, 168(%rdx)
    ret
restore:
    mov $15, %eax
    syscall

    .data
action:
    .quad skip_store, 0x04000004, restore, 0
buffer:
    .zero 1024
