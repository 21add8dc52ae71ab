/* Serves the escapes of translated code, which native.h lists. The pins are in the CPU's state meanwhile. */

#include "../engine.h"

uintptr_t escapes_access;

/* Does an access that only the window has refused, and says whether it was one. */
static bool access_through_tlb(uint64_t address, MemOp operation, bool is_store, uint64_t *value)
{
    const CPUTLBDescFast *tlb = &env_tlb(env)->f[user_mode];
    const CPUTLBEntry *entry = &tlb->table[(address >> TARGET_PAGE_BITS) & (tlb->mask >> CPU_TLB_ENTRY_BITS)];
    const int size = memop_size(operation);
    const uint64_t misaligned = address & ((1 << get_alignment_bits(operation)) - 1);
    void *host = (void *)(address + entry->addend);

    if (misaligned || ((address + size - 1) & TARGET_PAGE_MASK) != (is_store ? entry->addr_write : entry->addr_read))
        return false;
    window_note_miss(address, escapes_access);
    if (is_store)
        stn_he_p(host, size, *value);
    else
        *value = ldn_he_p(host, size);
    return true;
}

static uint64_t load(uint64_t address, MemOp operation)
{
    static tcg_target_ulong (*const by_size[])(CPUArchState *, target_ulong, TCGMemOpIdx, uintptr_t) = {
        helper_ret_ldub_mmu, helper_le_lduw_mmu, helper_le_ldul_mmu, helper_le_ldq_mmu
    };
    uint64_t value;

    if (!access_through_tlb(address, operation, false, &value))
        value = by_size[operation & MO_SIZE](env, address, make_memop_idx(operation, user_mode), escapes_access);
    return operation & MO_SIGN ? sextract64(value, 0, memop_size(operation) * CHAR_BIT) : value;
}

static void store(uint64_t address, MemOp operation, uint64_t value)
{
    const TCGMemOpIdx description = make_memop_idx(operation, user_mode);

    if (access_through_tlb(address, operation, true, &value))
        return;
    switch (operation & MO_SIZE) {
    case MO_8:
        return helper_ret_stb_mmu(env, address, value, description, escapes_access);
    case MO_16:
        return helper_le_stw_mmu(env, address, value, description, escapes_access);
    case MO_32:
        return helper_le_stl_mmu(env, address, value, description, escapes_access);
    default:
        return helper_le_stq_mmu(env, address, value, description, escapes_access);
    }
}

/* `movbe` is the only instruction whose access swaps bytes. */
static uint64_t in_order(uint64_t value, MemOp operation)
{
    return operation & MO_BSWAP ? bswap64(value) >> (64 - memop_size(operation) * CHAR_BIT) : value;
}

static void *serve_access(const struct escape *escape, uint64_t *registers)
{
    uint8_t *end = (uint8_t *)escape - escape->distance;
    const uint64_t address = registers[escape->address_register];
    const MemOp operation = escape->operation;
    uint64_t *value = &registers[escape->value_register];

    if (escape->running)
        COUNTER->running = escape->running;
    escapes_access = (uintptr_t)end;
    if (escape->kind == ESCAPE_STORE) {
        store(address, operation & ~MO_BSWAP, in_order(*value, operation));
    } else {
        *value = in_order(load(address, operation & ~MO_BSWAP), operation);
        if (!escape->is_wide)
            *value = (uint32_t)*value;
    }
    escapes_access = 0;
    return end;
}

static void *serve(struct escape *escape, uint64_t *registers)
{
    const TranslationBlock *target;

    switch (escape->kind) {
    case ESCAPE_LOAD:
    case ESCAPE_STORE:
        return serve_access(escape, registers);
    case ESCAPE_NEAR_JUMP:
    case ESCAPE_FAR_JUMP:
        target = jumps_translation(escape->address, 0);
        links_make(escape, target);
        return target->tc.ptr;
    case ESCAPE_TO_RIP:
        return jumps_find_rip();
    case ESCAPE_DETOUR:
        return jumps_find_detour(escape->address);
    default:
        env->eip = escape->address;
        engine_leave(STOP);
    }
}

void escapes_serve(struct escape_frame *frame)
{
    frame->next = serve(frame->next, frame->registers);
}
