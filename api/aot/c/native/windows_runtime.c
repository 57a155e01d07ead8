/* The little that a DLL needs of MinGW's runtime, which Zig would otherwise spend minutes building. */

int forno_dll_entry(void *library, unsigned reason, void *reserved) { return 1; }

/* Windows grows a stack one page at a time, so compilers call this before they take more. It reads from each page of
 * the %rax bytes below the caller's frame, and keeps every register. */
__asm__(".text\n"
        ".globl ___chkstk_ms\n"
        "___chkstk_ms:\n"
        "    push %rax\n"
        "    push %rcx\n"
        "    lea 24(%rsp), %rcx\n"
        "    neg %rax\n"
        "    add %rcx, %rax\n"
        "1:  sub $4096, %rcx\n"
        "    cmp %rax, %rcx\n"
        "    cmovb %rax, %rcx\n"
        "    testb $0, (%rcx)\n"
        "    cmp %rax, %rcx\n"
        "    ja 1b\n"
        "    pop %rcx\n"
        "    pop %rax\n"
        "    ret\n");
