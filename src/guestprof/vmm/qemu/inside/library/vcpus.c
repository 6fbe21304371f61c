/* Following the lives of the vCPUs.
 *
 * QEMU frees an unplugged vCPU only after it has joined that vCPU's thread, so a destructor on the
 * thread tells us in time. Source (7.2, 10.0, 11.1): cpu_remove_sync in system/cpus.c. */
#include "vcpus.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "host_moment.h"

struct slot slots[MOST_VCPUS];
pthread_mutex_t lifetime_lock = PTHREAD_MUTEX_INITIALIZER;

static pthread_key_t thread_key;
static bool has_thread_key;

static void on_thread_end(void *thread)
{
    pthread_mutex_lock(&lifetime_lock);
    for (int i = 0; i < MOST_VCPUS; i++)
        if (LOAD(slots[i].thread) == (uintptr_t)thread)
            STORE(slots[i].state, GONE);
    pthread_mutex_unlock(&lifetime_lock);
}

static void accept_invitation(CPUState *cpu, void *argument)
{
    struct slot *slot = argument;
    uintptr_t thread = syscall(SYS_gettid);
    bool is_expected = LOAD(slot->cpu) == cpu && LOAD(slot->thread) == thread;
    if (!is_expected || pthread_setspecific(thread_key, (void *)thread))
        return;
    const struct plan *plan = enter_session();
    if (plan && needs_signal(plan))
        unblock_signal();
    leave_session();
    STORE(slot->state, LIVE);
}

void invite_vcpus(const struct plan *plan, bool invites_all)
{
    if (!has_thread_key && !(has_thread_key = !pthread_key_create(&thread_key, on_thread_end)))
        return;
    QEMU(plan, cpu_list_lock)();
    for (word i = 0; i < plan->vcpus.count; i++) {
        const struct vcpu *vcpu = &plan->vcpus.items[i];
        struct slot *slot = &slots[vcpu->number];
        STORE(slot->source, vcpu->source);
        bool is_known = LOAD(slot->state) != UNUSED && slot->thread == vcpu->thread;
        if (is_known && (LOAD(slot->state) == GONE || !invites_all))
            continue;
        CPUState *cpu = QEMU(plan, qemu_get_cpu)((int)vcpu->number);
        if (!cpu || syscall(SYS_tgkill, getpid(), (pid_t)vcpu->thread, 0)) {
            STORE(slot->state, UNUSED);
            continue;
        }
        STORE(slot->wanted_after, slot->asked);
        if (!is_known) {
            slot->number = vcpu->number;
            slot->translated_sp = 0;
            STORE(slot->served, slot->asked);
            STORE(slot->cpu, cpu);
            STORE(slot->thread, vcpu->thread);
            STORE(slot->state, INVITED);
        }
        QEMU(plan, async_run_on_cpu)(cpu, accept_invitation, slot);
    }
    QEMU(plan, cpu_list_unlock)();
}
