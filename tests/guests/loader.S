/* A Multiboot loader that runs its first module, an ELF file of one segment, where it lies. */
        .section .text.boot, "ax"
        .long 0x1badb002, 1, -0x1badb003
        .globl _start
_start: mov $0x90000, %esp
        mov 24(%ebx), %eax              /* The list of modules, and the first one's start. */
        mov (%eax), %eax
        mov 28(%eax), %ecx              /* Its first program header. */
        mov 24(%eax), %edx              /* The entry, less the segment's address, plus its offset. */
        sub 8(%eax, %ecx), %edx
        add 4(%eax, %ecx), %edx
        add %eax, %edx
        call *%edx
