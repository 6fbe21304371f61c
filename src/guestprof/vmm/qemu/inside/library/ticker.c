/* A tick reads a vCPU's registers while it runs, and asks it for a visit at the end of its block.
 *
 * The visit has a whole stack, but comes late: the time of a block that ends in a return would all
 * go to the caller. So the tick's PC says where the sample is, and unwind/rewind.py works out its
 * callers from the visit's. That needs the two to be no more than a few blocks apart. */
#include "ticker.h"

#include <string.h>
#include <unistd.h>

#include "host_moment.h"
#include "memory.h"
#include "visit.h"

/* A hiccup shorter than the first is made up for. A tick is late only after the second. */
enum { CATCH_UP_NS = 2000000, ON_TIME_NS = 500000 };

/* Return a random part of a period. */
static word part_of_period(struct clock *clock, const struct plan *plan)
{
    return next_random(&clock->random_state) % plan->settings.period_ns;
}

void restart_clock(struct clock *clock, const struct plan *plan)
{
    clock->random_state = now_ns() * 0x9E3779B97F4A7C15 | 1;
    clock->due_ns = clock->planned_ns = now_ns() + part_of_period(clock, plan);
}

static void advance_clock(struct clock *clock, const struct plan *plan, word now)
{
    word period = plan->settings.period_ns, delay = now - clock->planned_ns;
    if (delay > period && delay > ON_TIME_NS) {
        session.header->late++;
        if (delay > CATCH_UP_NS) {
            session.header->missed += delay / period;
            clock->planned_ns = now;
        }
    }
    clock->planned_ns += period / 2 + part_of_period(clock, plan);
    /* Ticks in a burst would all find the vCPU at the end of a block, where the first sent it.
     * Ticks that are catching up need random gaps too, or they fall in step with a guest's loop. */
    word soonest = now + period / 2;
    bool is_behind = clock->planned_ns < soonest;
    clock->due_ns = is_behind ? soonest + part_of_period(clock, plan) / 4 : clock->planned_ns;
}

/* Return where a running vCPU's registers are, once the host's CPU is sure to be reading them.
 *
 * Until then it could read them speculatively, on a branch that it has mispredicted. The vCPU would
 * have to fetch their cache lines back, and the real read would find it waiting for them, which it
 * does most often just after the end of a block. */
static word registers_of(const struct slot *slot)
{
    word address = slot->source;
#if defined(__x86_64__)
    __asm__ volatile("lfence" : "+r"(address) : : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb nsh; isb" : "+r"(address) : : "memory");
#endif
    return address;
}

/* Return whether a halted vCPU is just as its latest visit found it, and so need not be woken. */
static bool is_unmoved(const struct plan *plan, const struct slot *slot)
{
    if (plan->settings.is_kvm || slot->idle_plan != plan->number)
        return false;
    word values[MOST_VALUES];
    uint8_t stack[IDLE_STACK_SIZE];
    ssize_t size = slot->idle_stack_size;
    read_fields(plan, registers_of(slot), values);
    return !memcmp(values, slot->idle_values, plan->fields.count * sizeof(word)) &&
           pread(session.own_memory, stack, size, (off_t)slot->idle_stack_at) == size &&
           !memcmp(stack, slot->idle_stack, size);
}

/* Return a field that this thread can read, or else one that is always zero. */
static struct field field_at(const struct plan *plan, word index)
{
    bool is_readable = !plan->settings.is_kvm && index < plan->fields.count;
    return is_readable ? plan->fields.items[index] : (struct field){0, 0};
}

/* Ask for a visit, and read the registers at the same instant as far as that can be. */
static enum timing ask_for_visit(const struct plan *plan, struct slot *slot, word *values)
{
    const struct settings *settings = &plan->settings;
    struct field pc = field_at(plan, settings->pc), halted = field_at(plan, settings->halted);
    word base = slot->source, number = slot->asked + 1;
    STORE(slot->asked, number);
    if (needs_signal(plan) && read_field(&halted, registers_of(slot)) != settings->halted_value)
        signal_vcpu(slot);

    word pc_at_tick = 0;
    if (pc.size) {
        /* The PC has to be read before anything else of the vCPU's is written. Queueing the visit
         * takes cache lines that some of its code needs, and it would be found waiting for them.
         * The load is a bare one, so that it and the flag that stops the vCPU travel together. */
        cpu_exit_function *stop = QEMU(plan, cpu_exit);
        word at = registers_of(slot) + pc.offset;
        pc_at_tick = *(const volatile word *)(uintptr_t)(at & -sizeof(word));
        stop(slot->cpu);
        QEMU(plan, async_run_on_cpu)(slot->cpu, visit, slot);
        if (pc.size == 4)
            pc_at_tick = (uint32_t)(pc_at_tick >> 8 * (at % sizeof(word)));
    } else {
        QEMU(plan, async_run_on_cpu)(slot->cpu, visit, slot);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);

    if (!settings->is_kvm) {
        read_fields(plan, base, values);
        if (pc.size && !is_halted(plan, values))
            values[settings->pc] = pc_at_tick;
        memcpy(slot->tick, values, plan->fields.count * sizeof(word));
    }
    STORE(slot->ticked, number);
    /* Since the first fence the vCPU can see the flag, so a block that it is still in is its last.
     * Its own stores take a while to show here, which is why this is asked as late as can be. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    bool has_lingered = read_field(&pc, base) == pc_at_tick;
    return has_lingered ? LAST_BLOCK : RECENT_BLOCK;
}

static void tick_vcpu(const struct plan *plan, struct slot *slot, word now, uint8_t *to)
{
    const struct settings *settings = &plan->settings;
    word values[MOST_VALUES] = {0}, values_size = plan->fields.count * sizeof(word);
    struct tick record = {sizeof record + values_size, now, slot->number, 0, LAST_BLOCK};
    bool has_timely_pc = false;
    /* A vCPU that has not got to the visit that was asked for is still at work in the same block. */
    if (!settings->visits || LOAD(slot->served) != slot->asked) {
        if (!settings->is_kvm)
            read_fields(plan, registers_of(slot), values);
    } else if (!is_unmoved(plan, slot)) {
        record.timing = ask_for_visit(plan, slot, values);
        has_timely_pc = field_at(plan, settings->pc).size && !is_halted(plan, values);
    }
    if (settings->visits) {
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        record.visit = slot->asked;
        if (settings->is_kvm || LOAD(slot->served) == slot->asked)
            record.timing = has_timely_pc ? PC_ALONE : VOID;
    }
    memcpy(to, &record, sizeof record);
    memcpy(to + sizeof record, values, values_size);
}

void tick(struct clock *clock, const struct plan *plan)
{
    word now = now_ns(), size = sizeof(struct tick) + plan->fields.count * sizeof(word);
    advance_clock(clock, plan, now);
    if (!QEMU(plan, runstate_is_running)() || LOAD(session.header->ending))
        return;
    uint8_t *start = ring_reserve(&session.ticks, plan->vcpus.count * size), *end = start;
    /* The second record's room is for the piece that is skipped at the end of the ring. */
    if (!start || !ring_has_room(&session.visits, 2 * room_for_visit(plan))) {
        session.header->dropped++;
        return;
    }
    pthread_mutex_lock(&lifetime_lock);
    for (word i = 0; i < plan->vcpus.count; i++) {
        struct slot *slot = &slots[plan->vcpus.items[i].number];
        if (LOAD(slot->state) == LIVE) {
            tick_vcpu(plan, slot, now, end);
            end += size;
        }
    }
    pthread_mutex_unlock(&lifetime_lock);
    /* If the recording has ended meanwhile, the registers may be from after its end. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!LOAD(session.header->ending))
        ring_publish(&session.ticks, end - start);
}
