/*
 * The least that a virtual machine monitor can be: KVM, a PVH kernel and a serial port's output.
 *
 *     vmm --kernel FILE [WORD...]
 *
 * The words are the kernel's command line, and some also change the machine:
 *
 *     two          a second vCPU, which the guest may start. The first is run by the main thread
 *     no-irqchip   KVM leaves hlt to us, and we go on from it after a millisecond
 *     merged       RAM lies in the middle of a larger mapping
 *     high         there is more RAM at 4 GB, in a mapping of its own
 *     decoy        each byte of the kernel also lies in another mapping, where RAM would have it
 *     twin         on SIGUSR2, RAM is copied into such a mapping
 *     own-bits     we ask KVM for the general registers and the pending events ourselves
 *     seccomp      restart_syscall kills a vCPU's thread, as in Cloud Hypervisor
 *     sleepy       we sleep 20 times as long for hlt or a slow device, and say if we are woken early
 *     private      a file is open that has the name of a confidential guest's memory
 *
 * SIGUSR1 pauses the guest, and resumes it. With one vCPU, SIGHUP reboots it as Cloud Hypervisor
 * does: the thread ends, and a new machine gets the same descriptors, and RAM in another place.
 * Its kernel is also given the word "seem".
 */
#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MB = 1 << 20, RAM = 16 * MB, START_INFO = 0x6000, COMMAND_LINE = 0x7000 };

static int kvm, vm;
static char *ram, words[1024] = " ";
static volatile sig_atomic_t is_paused, must_reboot;

static int has(const char *word)
{
    char padded[32];
    snprintf(padded, sizeof padded, " %s ", word);
    return strstr(words, padded) != NULL;
}

static int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}
#define CALL(descriptor, request, argument) must(ioctl(descriptor, request, argument), #request)

/* Pages that cannot be used keep it apart from its neighbours. */
static char *new_mapping(size_t size)
{
    char *all = mmap(NULL, size + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(mprotect(all + 4096, size, PROT_READ | PROT_WRITE), "mprotect");
    return all + 4096;
}

static void add_ram(int slot, uint64_t address, char *place)
{
    struct kvm_userspace_memory_region region = {slot, 0, address, RAM, (uint64_t)place};
    CALL(vm, KVM_SET_USER_MEMORY_REGION, &region);
}

static uint64_t load(const char *path, char *memory)
{
    int file = must(open(path, O_RDONLY), path);
    char *image = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    Elf64_Ehdr *header = (Elf64_Ehdr *)image;
    Elf64_Phdr *segments = (Elf64_Phdr *)(image + header->e_phoff);
    for (Elf64_Phdr *each = segments; each < segments + header->e_phnum; each++)
        if (each->p_type == PT_LOAD)
            memcpy(memory + each->p_paddr, image + each->p_offset, each->p_filesz);
    return header->e_entry;
}

static void enter_at(int vcpu, uint64_t entry)
{
    struct kvm_sregs system;
    CALL(vcpu, KVM_GET_SREGS, &system);
    struct kvm_segment flat = {.limit = -1, .selector = 16, .type = 3, .present = 1, .db = 1, .s = 1, .g = 1};
    system.cs = system.ds = system.es = system.ss = flat;
    system.cs.selector = 8, system.cs.type = 11;
    system.cr0 = 0x11;
    CALL(vcpu, KVM_SET_SREGS, &system);
    struct kvm_regs registers = {.rip = entry, .rbx = START_INFO, .rflags = 2};
    CALL(vcpu, KVM_SET_REGS, &registers);
    *(uint64_t *)(ram + START_INFO + 24) = COMMAND_LINE;
    strcpy(ram + COMMAND_LINE, words + 1);
}

static int new_vcpu(int id)
{
    static struct {
        struct kvm_cpuid2 head;
        struct kvm_cpuid_entry2 entries[256];
    } features;
    features.head.nent = 256;
    CALL(kvm, KVM_GET_SUPPORTED_CPUID, &features);
    int vcpu = CALL(vm, KVM_CREATE_VCPU, id);
    CALL(vcpu, KVM_SET_CPUID2, &features);
    return vcpu;
}

static void rest_a_moment(void)
{
    int is_sleepy = has("sleepy");
    if (usleep(is_sleepy ? 20000 : 1000) && is_sleepy)
        must(write(1, "woken early\n", 12), "write");
}

static void serve_port(struct kvm_run *run)
{
    char *data = (char *)run + run->io.data_offset;
    if (run->io.direction == KVM_EXIT_IO_IN)
        *data = 0x20; /* The serial port can always send. */
    else if (run->io.port == 0x3f8)
        must(write(1, data, 1), "write");
    else if (run->io.port == 0xf4)
        exit(*data);
    else if (run->io.port == 0x90) /* A slow device. */
        rest_a_moment();
}

static void forbid_restart_syscall(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
}

static void *run_vcpu(void *descriptor)
{
    int vcpu = (intptr_t)descriptor, size = CALL(kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
    struct kvm_run *run = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0);
    if (has("own-bits"))
        run->kvm_valid_regs = KVM_SYNC_X86_REGS | KVM_SYNC_X86_EVENTS;
    if (has("seccomp"))
        forbid_restart_syscall();
    while (!must_reboot) {
        while (is_paused)
            usleep(100000);
        if (ioctl(vcpu, KVM_RUN, 0) < 0) {
            if (errno != EINTR && errno != EAGAIN)
                err(1, "KVM_RUN");
        } else if (run->exit_reason == KVM_EXIT_IO) {
            serve_port(run);
        } else if (run->exit_reason == KVM_EXIT_HLT || run->exit_reason == KVM_EXIT_MMIO) {
            rest_a_moment();
        } else {
            errx(1, "the guest left KVM_RUN for reason %d", run->exit_reason);
        }
    }
    munmap(run, size);
    return NULL;
}

static void on_signal(int number)
{
    if (number == SIGUSR1)
        is_paused = !is_paused;
    else if (number == SIGHUP)
        must_reboot = 1;
    else if (has("twin"))
        memcpy(new_mapping(RAM), ram, RAM), must(write(1, "copied\n", 7), "write");
}

static void run_machine(const char *kernel)
{
    vm = CALL(kvm, KVM_CREATE_VM, 0);
    CALL(vm, KVM_SET_TSS_ADDR, 0xfffbd000ul);
    if (!has("no-irqchip"))
        CALL(vm, KVM_CREATE_IRQCHIP, 0);
    ram = has("merged") ? new_mapping(RAM + 3 * MB + 20480) + 20480 : new_mapping(RAM);
    add_ram(0, 0, ram);
    if (has("high"))
        add_ram(1, 1ul << 32, new_mapping(RAM));
    if (has("decoy"))
        load(kernel, new_mapping(RAM));
    int first = new_vcpu(0);
    enter_at(first, load(kernel, ram));
    pthread_t thread;
    if (has("two")) {
        int second = new_vcpu(1);
        enter_at(second, load(kernel, ram)); /* As Firecracker does, though it has to wait. */
        pthread_create(&thread, NULL, run_vcpu, (void *)(intptr_t)second);
        run_vcpu((void *)(intptr_t)first);
    }
    pthread_create(&thread, NULL, run_vcpu, (void *)(intptr_t)first);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &all, &before); /* So that our signals end the vCPU's KVM_RUN. */
    pthread_join(thread, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    usleep(100000); /* The old machine is to be seen for a while with no thread. */
    close(first), close(vm);
    memset(ram, 0, RAM);
}

int main(int count, char **arguments)
{
    if (count < 3)
        errx(2, "usage: vmm --kernel FILE [WORD...]");
    for (int i = 3; i < count; i++)
        strcat(strcat(words, arguments[i]), " ");
    signal(SIGUSR1, on_signal), signal(SIGUSR2, on_signal), signal(SIGHUP, on_signal);
    kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
    if (has("private"))
        memfd_create("[kvm-gmem]", 0);
    for (;; must_reboot = 0) {
        run_machine(arguments[2]);
        strcat(words, "seem ");
    }
}
