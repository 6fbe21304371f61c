/* An audit library for glibc's dynamic loader, which sends a starting QEMU through our shim.
 *
 * The loader opens each library of LD_AUDIT before any of the program's own, and runs its
 * constructor. In a QEMU, ours executes the program that GUESTPROF_SHIM names, with the path of
 * the executable followed by the whole command line. In any other program, or if a step fails, it
 * changes nothing and has the loader unload it.
 *
 * It makes system calls itself, so that it suits whichever C library the program brings.
 * `python -m guestprof.vmm.qemu.loader_hook.build` makes the libraries that are shipped. */

#if defined(__x86_64__)
enum { OPENAT = 257, READLINKAT = 267, READ = 0, CLOSE = 3, EXECVE = 59 };

static long call(long number, long a, long b, long c, long d)
{
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth)
                     : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
enum { OPENAT = 56, READLINKAT = 78, READ = 63, CLOSE = 57, EXECVE = 221 };

static long call(long number, long a, long b, long c, long d)
{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}
#endif

enum { AT_FDCWD = -100, O_RDONLY = 0, LONGEST_LINE = 1 << 18, MOST_WORDS = 1 << 13 };

/* A test compares this with the digest of this file, so that no shipped library is out of date. */
__attribute__((visibility("default"))) const char guestprof_source_digest[] = SOURCE_DIGEST;

static char executable[4096], line[LONGEST_LINE], *words[MOST_WORDS];

/* Return what follows `prefix` in `text`, or null if `text` does not start with it. */
static char *after(char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return 0;
    return text;
}

static int is_qemu(char *path)
{
    char *name = path;
    for (; *path; path++)
        if (*path == '/')
            name = path + 1;
    char *rest = after(name, "qemu-kvm");
    return after(name, "qemu-system-") || (rest && !*rest);
}

/* Put the command line in `words`, from `count` on, and return whether all of it fits.
 * The constructor's own argv lacks the first words where the loader was run as a program. */
static int read_command_line(int count)
{
    long file = call(OPENAT, AT_FDCWD, (long)"/proc/self/cmdline", O_RDONLY, 0), size = 0, got;
    if (file < 0)
        return 0;
    while ((got = call(READ, file, (long)(line + size), LONGEST_LINE - size, 0)) > 0)
        size += got;
    call(CLOSE, file, 0, 0, 0);
    if (got < 0 || size == LONGEST_LINE)
        return 0;
    for (long at = 0; at < size && count < MOST_WORDS; at++)
        if (at == 0 || !line[at - 1])
            words[count++] = line + at;
    return count < MOST_WORDS;
}

/* glibc gives a constructor the arguments of main. */
__attribute__((constructor)) static void divert_qemu(int argc, char **argv, char **environment)
{
    char *shim = 0;
    for (char **each = environment; *each && !shim; each++)
        shim = after(*each, "GUESTPROF_SHIM=");
    if (!shim || argc < 1)
        return;
    long most = sizeof executable - 1;
    if (call(READLINKAT, AT_FDCWD, (long)"/proc/self/exe", (long)executable, most) < 0)
        return;
    words[0] = shim, words[1] = executable;
    if ((is_qemu(executable) || is_qemu(argv[0])) && read_command_line(2))
        call(EXECVE, (long)shim, (long)words, (long)environment, 0);
}

/* The answer 0 declines to audit, and the loader then unloads us without a word. */
__attribute__((visibility("default"))) unsigned la_version(unsigned version)
{
    (void)version;
    return 0;
}
