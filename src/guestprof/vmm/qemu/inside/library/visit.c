/* QEMU calls `visit` between two translated blocks, or under KVM between two runs of the vCPU, with
 * its big lock held. So the registers are those of one instruction, and no RAM can be unplugged
 * meanwhile. Source (7.2, 10.0, 11.1): process_queued_cpu_work in cpu-common.c. */
#include "visit.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "copy.h"
#include "host_moment.h"
#include "thread.h"

/* struct kvm_regs, kvm_sregs and kvm_mp_state of x86, one after the other, and their requests.
 * Source (Linux 2.6.26 and later): include/uapi/linux/kvm.h and arch/x86/include/uapi/asm/kvm.h. */
struct kvm_state {
    word general[18], special[39], run_state;
};
#define KVM_GET_REGS 0x8090AE81
#define KVM_GET_SREGS 0x8138AE83
#define KVM_GET_MP_STATE 0x8004AE98

word room_for_visit(const struct plan *plan)
{
    word host = 2 * sizeof(struct piece) + MOST_HOST_REGISTERS * sizeof(word) +
                padded(plan->settings.host_depth);
    return sizeof(struct visit) + MOST_VALUES * sizeof(word) + room_for_guest(plan) + host +
           ROOM_FOR_THREAD;
}

static bool is_still_ram(const struct plan *plan, const struct region *region)
{
    uintptr_t offset;
    uint8_t *first = (uint8_t *)(uintptr_t)region->host;
    uint8_t *last = first + (region->end - region->start - 1);
    void *block = QEMU(plan, qemu_ram_block_from_host)(first, false, &offset);
    return block && block == QEMU(plan, qemu_ram_block_from_host)(last, false, &offset);
}

static bool read_values(const struct plan *plan, struct slot *slot, word *values)
{
    if (!plan->settings.is_kvm) {
        read_fields(plan, LOAD(slot->source), values);
        return true;
    }
    struct kvm_state state = {{0}, {0}, 0};
    int descriptor = (int)LOAD(slot->source);
    /* The first of these takes a pending INIT or start-up IPI, which changes the registers.
     * Source (Linux 6.1): kvm_arch_vcpu_ioctl_get_mpstate in arch/x86/kvm/x86.c. */
    if (ioctl(descriptor, KVM_GET_MP_STATE, &state.run_state) ||
        ioctl(descriptor, KVM_GET_REGS, state.general) ||
        ioctl(descriptor, KVM_GET_SREGS, state.special))
        return false;
    for (word i = 0; i < plan->fields.count; i++)
        if (plan->fields.items[i].offset > sizeof state - sizeof(word))
            return false;
    read_fields(plan, (uintptr_t)&state, values);
    return true;
}

/* Keep what the ticker needs in order to see that a halted vCPU has not moved. */
static void note_if_idle(const struct plan *plan, struct slot *slot, const word *values)
{
    struct memory memory = {.plan = plan, .is_present = is_still_ram};
    const struct mode *mode = mode_of(plan, values);
    if (!mode || !is_halted(plan, values))
        return;
    word size = IDLE_STACK_SIZE, sp = value_at(plan, values, plan->settings.sp);
    const uint8_t *stack = find_virtual(&memory, (struct view){values, mode->spaces}, sp, &size);
    slot->idle_stack_at = (uintptr_t)stack;
    slot->idle_stack_size = stack ? size : 0;
    if (stack)
        memcpy(slot->idle_stack, stack, size);
    memcpy(slot->idle_values, values, plan->fields.count * sizeof(word));
    slot->idle_plan = plan->number;
}

/* Write the piece for the vCPU's thread, if it has one, and return where that ends. */
static uint8_t *write_thread(struct memory *memory, struct slot *slot, const word *values, uint8_t *to)
{
    uint8_t *end = copy_thread(memory, values, values, slot->number, to);
    if (end)
        memcpy(slot->in_kernel, values, memory->plan->fields.count * sizeof(word));
    else
        end = copy_thread(memory, values, slot->in_kernel, slot->number, to);
    return end ? end : to;
}

uint8_t *copy_stopped(const struct plan *plan, struct slot *slot, const word *values,
                      const word *tick, struct visit *record, uint8_t *to)
{
    struct memory memory = {.plan = plan, .is_present = is_still_ram};
    to = copy_guest(&memory, values, tick, to);
    record->has_missed = memory.has_missed;
    return plan->current.count ? write_thread(&memory, slot, values, to) : to;
}

static void write_visit(const struct plan *plan, struct slot *slot, word number)
{
    word values[MOST_VALUES], tick[MOST_VALUES], values_size = plan->fields.count * sizeof(word);
    word pc = plan->settings.pc;
    uint8_t *start = ring_reserve(&session.visits, room_for_visit(plan));
    if (!start || !read_values(plan, slot, values))
        return;
    struct visit record = {.vcpu = slot->number, .number = number};
    bool has_tick = !plan->settings.is_kvm && LOAD(slot->ticked) == number;
    bool has_host = needs_signal(plan) && slot->signalled == number;
    if (has_tick)
        memcpy(tick, slot->tick, values_size);
    if (has_tick && has_host && plan->settings.block_pc_size && pc < plan->fields.count) {
        find_block_pc(plan, slot, &tick[pc]);
        record.has_block_pc = true;
        record.block_pc = tick[pc];
    }

    memcpy(start + sizeof record, values, values_size);
    uint8_t *end = start + sizeof record + values_size;
    end = copy_stopped(plan, slot, values, has_tick ? tick : NULL, &record, end);
    if (has_host && plan->settings.host_depth) {
        const struct host_moment *host = slot->host;
        word depth = plan->settings.host_depth, size = host->register_count * sizeof(word);
        end = copy_piece(HOST_REGISTERS, host->pc, host->registers, size, end);
        size = host->stack_size < depth ? host->stack_size : depth;
        end = copy_piece(HOST_STACK, host->sp, host->stack, size, end);
    }
    record.size = end - start;
    memcpy(start, &record, sizeof record);
    ring_publish(&session.visits, record.size);
    note_if_idle(plan, slot, values);
}

void visit(CPUState *cpu, void *argument)
{
    struct slot *slot = argument;
    word start = now_ns(), number = LOAD(slot->asked);
    int saved_errno = errno;
    const struct plan *plan = enter_session();
    slot->idle_plan = 0;
    if (plan && cpu == LOAD(slot->cpu) && number > LOAD(slot->wanted_after)) {
        if (!LOAD(session.header->ending))
            write_visit(plan, slot, number);
        STORE(session.header->served[slot->number], number);
        __atomic_add_fetch(&session.header->held_ns, now_ns() - start, __ATOMIC_RELAXED);
    }
    leave_session();
    STORE(slot->served, number);
    errno = saved_errno;
}
