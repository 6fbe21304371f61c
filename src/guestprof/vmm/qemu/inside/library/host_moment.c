#include "host_moment.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* How long the ticker waits for the handler, and the handler for the ticker. Either is late only
 * when it has no core. On a host that is itself virtual, sending the signal takes the ticker 30 µs
 * and more, and the handler may be running for most of that. */
enum { TICKER_WAITS_NS = 150000, HANDLER_WAITS_NS = 80000 };
/* A vCPU is signalled at most this many times for one sample. */
enum { MOST_SIGNALS = 4 };
/* The frames of a helper that translated code has called fit in this. */
enum { HELPER_DEPTH = 16 * 1024 };

static void copy_registers(const mcontext_t *context, struct host_moment *moment)
{
#if defined(__x86_64__)
    static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    moment->register_count = sizeof order / sizeof *order;
    for (word i = 0; i < moment->register_count; i++)
        moment->registers[i] = context->gregs[order[i]];
    moment->pc = context->gregs[REG_RIP];
    moment->sp = context->gregs[REG_RSP];
    moment->link = 0;
#elif defined(__aarch64__)
    moment->register_count = 33;
    memcpy(moment->registers, context->regs, 31 * sizeof(word));
    moment->registers[31] = moment->sp = context->sp;
    moment->registers[32] = moment->pc = context->pc;
    moment->link = context->regs[30];
#else
#error "The library is for x86-64 and aarch64 hosts."
#endif
}

static void note_moment(const struct plan *plan, struct slot *slot, const ucontext_t *context)
{
    word start = now_ns(), asked = LOAD(slot->asked);
    struct host_moment *moment = LOAD(slot->host);
    if (!moment || asked == LOAD(slot->served) || asked == slot->signalled)
        return;
    copy_registers(&context->uc_mcontext, moment);
    STORE(slot->signalled, asked);
    word depth = plan->settings.host_depth;
    if (plan->settings.block_pc_size && depth < HELPER_DEPTH) {
        word in_helper = slot->translated_sp - moment->sp;
        depth = in_helper <= HELPER_DEPTH && in_helper > depth ? in_helper : depth;
    }
    ssize_t size = depth ? pread(session.own_memory, moment->stack, depth, (off_t)moment->sp) : 0;
    moment->stack_size = size > 0 ? size : 0;
    while (LOAD(slot->ticked) != asked && now_ns() - start < HANDLER_WAITS_NS)
        continue;
    if (LOAD(slot->ticked) != asked) {
        /* The vCPU now runs on, so the visit would not be that of this moment. */
        STORE(slot->signalled, 0);
        STORE(slot->abandoned, slot->abandoned + 1);
    }
    __atomic_add_fetch(&session.header->held_ns, now_ns() - start, __ATOMIC_RELAXED);
}

static void on_signal(int number, siginfo_t *about, void *context)
{
    (void)number, (void)about;
    int saved_errno = errno;
    word thread = syscall(SYS_gettid);
    const struct plan *plan = enter_session();
    for (word i = 0; plan && i < plan->vcpus.count; i++)
        if (plan->vcpus.items[i].thread == thread)
            note_moment(plan, &slots[plan->vcpus.items[i].number], context);
    leave_session();
    errno = saved_errno;
}

bool prepare_signals(const struct plan *plan)
{
    struct sigaction old, ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (sigaction(SIGPROF, NULL, &old))
        return false;
    bool is_free = old.sa_handler == SIG_DFL || old.sa_handler == SIG_IGN;
    if (old.sa_sigaction != on_signal && (!is_free || sigaction(SIGPROF, &ours, NULL)))
        return false;
    for (word i = 0; i < plan->vcpus.count; i++) {
        struct slot *slot = &slots[plan->vcpus.items[i].number];
        if (!slot->host)
            STORE(slot->host, calloc(1, sizeof *slot->host));
    }
    return true;
}

void unblock_signal(void)
{
    sigset_t ours;
    sigemptyset(&ours);
    sigaddset(&ours, SIGPROF);
    pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
}

/* Send one signal and wait for its handler. Return false if that has come and gone meanwhile. */
static bool signal_once(struct slot *slot)
{
    word abandoned = LOAD(slot->abandoned);
    if (syscall(SYS_tgkill, getpid(), (pid_t)slot->thread, SIGPROF))
        return true;
    word start = now_ns();
    while (LOAD(slot->signalled) != slot->asked && LOAD(slot->abandoned) == abandoned &&
           now_ns() - start < TICKER_WAITS_NS)
        continue;
    return LOAD(slot->abandoned) == abandoned;
}

void signal_vcpu(struct slot *slot)
{
    /* On a busy host the ticker often loses its core just here. To let the sample fail then would
     * raise the idle share, since a halted vCPU needs no signal. */
    for (int count = 0; count < MOST_SIGNALS; count++)
        if (signal_once(slot))
            return;
}

void find_block_pc(const struct plan *plan, struct slot *slot, word *pc)
{
    const struct host_moment *moment = slot->host;
    const void *block = QEMU(plan, tcg_tb_lookup)(moment->pc);
    if (block && moment->sp > slot->translated_sp)
        slot->translated_sp = moment->sp;
    word in_helper = slot->translated_sp - moment->sp;
    if (!block && in_helper <= moment->stack_size) {
        /* Deeper frames may hold stale addresses, so the search goes from the outermost inwards. */
        for (word end = in_helper; !block && end >= sizeof(word); end -= sizeof(word)) {
            word address;
            memcpy(&address, moment->stack + end - sizeof(word), sizeof(word));
            block = QEMU(plan, tcg_tb_lookup)(address);
            if (!moment->link)
                break; /* A call on x86-64 leaves its return address in the very first word. */
        }
        if (!block && moment->link)
            block = QEMU(plan, tcg_tb_lookup)(moment->link);
    }
    if (block) {
        *pc = 0;
        memcpy(pc, block, plan->settings.block_pc_size);
    }
}
