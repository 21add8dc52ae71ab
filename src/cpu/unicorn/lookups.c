/* Lets accesses to neighbouring addresses share one look into the TLB. blocks.c calls it on each translation.

   Such accesses form a group. A guard before the first checks that the TLB has all their bytes in one page, and they
   then go straight to the host's memory. If it fails, the rest of the block runs as a detour, which is translated
   without guards. So the engine's own accesses still make every fill and every fault. */

#include "ops.h"

/* Two accesses are this far apart at most, or their group would straddle two pages too often. */
#define WIDEST_GROUP 256
/* The engine has only so much room to keep each group's pointer in. */
#define MOST_GROUPS 48
#define MOST_MEMBERS 24
#define VECTOR_ALIGNMENT 16

/* A value is some unknown number, which is told from others by its `base`, plus a known one. */
struct value {
    int base;
    uint64_t offset;
};
enum { CONSTANT = 0 };

struct group {
    /* This is the first member's address. The other places here are relative to it. */
    struct value address;
    int64_t start, end, aligned_place;
    bool writes, is_aligned, is_closed;
    /* These say where the detour starts, and how many instructions it has. */
    const TCGOp *instruction;
    int instructions_left, block;
    int size;
    struct member {
        TCGOp *op;
        int64_t place;
    } members[MOST_MEMBERS];
};

static struct value values[TCG_MAX_TEMPS];
static int bases;
static struct group groups[MOST_GROUPS];
static int group_count;

/* The same sum or shift of the same bases gives the same base, so that `[rsi+rdx]` and `[rsi+rdx+8]` are neighbours. */
#define MOST_TERMS 32
static struct term {
    TCGOpcode operation;
    int left, right, base;
} terms[MOST_TERMS];
static int term_count;

static struct value unknown(void)
{
    return (struct value){ ++bases, 0 };
}

static struct value *value_of(TCGContext *s, TCGArg temp)
{
    return &values[arg_temp(temp) - s->temps];
}

static void forget_values(int count)
{
    for (int i = 0; i < count; i++)
        values[i] = unknown();
}

static int base_of_term(TCGOpcode operation, int left, int right)
{
    for (const struct term *term = terms; term < terms + term_count; term++) {
        if (term->operation == operation && term->left == left && term->right == right)
            return term->base;
    }
    bases++;
    if (term_count < MOST_TERMS)
        terms[term_count++] = (struct term){ operation, left, right, bases };
    return bases;
}

static struct value combine(TCGOpcode operation, struct value left, struct value right)
{
    if (operation == INDEX_op_add_i64) {
        bool has_constant = left.base == CONSTANT || right.base == CONSTANT;
        int base = has_constant ? MAX(left.base, right.base) : base_of_term(operation, left.base, right.base);

        return (struct value){ base, left.offset + right.offset };
    }
    if (right.base != CONSTANT)
        return unknown();
    if (operation == INDEX_op_sub_i64)
        return (struct value){ left.base, left.offset - right.offset };
    if (right.offset >= 64)
        return unknown();
    return (struct value){ base_of_term(operation, left.base, right.offset), left.offset << right.offset };
}

static void follow_values(TCGContext *s, TCGOp *op)
{
    switch (op->opc) {
    case INDEX_op_movi_i64:
        *value_of(s, op->args[0]) = (struct value){ CONSTANT, op->args[1] };
        return;
    case INDEX_op_mov_i64:
        *value_of(s, op->args[0]) = *value_of(s, op->args[1]);
        return;
    case INDEX_op_add_i64:
    case INDEX_op_sub_i64:
    case INDEX_op_shl_i64:
        *value_of(s, op->args[0]) = combine(op->opc, *value_of(s, op->args[1]), *value_of(s, op->args[2]));
        return;
    case INDEX_op_set_label:
        forget_values(s->nb_temps);
        return;
    case INDEX_op_call:
        if (!(*flags_of_call(op) & (TCG_CALL_NO_READ_GLOBALS | TCG_CALL_NO_WRITE_GLOBALS)))
            forget_values(s->nb_globals);
        break;
    default:
        break;
    }
    for (int i = 0; i < output_count(s, op); i++)
        *value_of(s, op->args[i]) = unknown();
}

/* Whether an instruction that has got past this op can still be run again from its start. */
static bool can_be_repeated(TCGContext *s, const TCGOp *op)
{
    /* Stores and branches have no output. */
    if (op->opc == INDEX_op_call || output_count(s, op) == 0)
        return false;
    for (int i = 0; i < output_count(s, op); i++) {
        if (arg_temp(op->args[i])->temp_global)
            return false;
    }
    return true;
}

/* Adds an access to a group, if it fits. */
static bool join(struct group *group, TCGOp *access, struct value address, int block)
{
    MemOp memop = get_memop(access->args[GUEST_ACCESS_MEMOP]);
    int64_t place = address.offset - group->address.offset;
    bool is_aligned = get_alignment_bits(memop) != 0;
    int64_t start, end;
    bool needs_more;

    if (group->is_closed || group->size == MOST_MEMBERS || address.base != group->address.base)
        return false;
    if (place < -WIDEST_GROUP || place > WIDEST_GROUP)
        return false;
    start = MIN(group->start, place);
    end = MAX(group->end, place + memop_size(memop));
    if (end - start > WIDEST_GROUP)
        return false;
    /* A later block may not run, so what it needs must not make the guard fail. */
    needs_more = (is_guest_store(access) && !group->writes) || (is_aligned && !group->is_aligned);
    if (block != group->block && needs_more)
        return false;
    if (is_aligned && group->is_aligned && (place - group->aligned_place) % VECTOR_ALIGNMENT != 0)
        return false;

    group->start = start;
    group->end = end;
    group->writes |= is_guest_store(access);
    if (is_aligned) {
        group->is_aligned = true;
        group->aligned_place = place;
    }
    group->members[group->size++] = (struct member){ access, place };
    return true;
}

/* A store may give its page a new frame, unless a guard has found that page to be writable. */
static void close_reading_groups(const struct group *spared)
{
    for (struct group *group = groups; group < groups + group_count; group++)
        group->is_closed |= group != spared && !group->writes;
}

static void close_all_groups(void)
{
    for (int i = 0; i < group_count; i++)
        groups[i].is_closed = true;
}

static bool is_plain_access(const TCGOp *access)
{
    MemOp memop = get_memop(access->args[GUEST_ACCESS_MEMOP]);
    unsigned alignment = 1 << get_alignment_bits(memop);

    /* One that keeps missing the window may well use a shared file, for which no guard passes. */
    if ((env->hflags & IN_WINDOW) && !uses_window(access))
        return false;
    return !(memop & MO_BSWAP) && (alignment == 1 || alignment == VECTOR_ALIGNMENT);
}

/* Where the walk over a translation's ops has got to. */
struct position {
    const TCGOp *instruction;
    int instructions_left, block;
    bool is_repeatable;
};

static struct group *begin_group(TCGContext *s, struct value address, const struct position *position)
{
    struct group *group = &groups[group_count++];
    int stack_base = value_of(s, tcgv_i64_arg(s, s->cpu_regs[R_ESP]))->base;

    group->address = address;
    group->start = group->end = group->size = 0;
    group->is_aligned = group->is_closed = false;
    /* A stack can be written, so asking for that lets later blocks' stores join at no risk. */
    group->writes = address.base == stack_base;
    group->instruction = position->instruction;
    group->instructions_left = position->instructions_left;
    group->block = position->block;
    return group;
}

static void place_access(TCGContext *s, TCGOp *access, const struct position *position)
{
    struct value address = *value_of(s, access->args[GUEST_ACCESS_ADDRESS]);
    struct group *begun = NULL;

    if (is_plain_access(access)) {
        for (int i = 0; i < group_count; i++) {
            if (join(&groups[i], access, address, position->block))
                return;
        }
        if (position->is_repeatable && group_count < MOST_GROUPS) {
            begun = begin_group(s, address, position);
            join(begun, access, address, position->block);
        }
    }
    /* It gets no guard if it stays alone. */
    if (is_guest_store(access))
        close_reading_groups(begun);
}

static void find_groups(TCGContext *s, const uint8_t *left)
{
    struct position position = { 0 };
    TCGOp *op;

    bases = term_count = group_count = 0;
    forget_values(s->nb_temps);
    QTAILQ_FOREACH(op, &s->ops, link) {
        if (op->opc == INDEX_op_insn_start) {
            position.block += position.instructions_left == 1;
            position.instructions_left = *left++;
            position.instruction = op;
            position.is_repeatable = true;
            continue;
        }
        if (is_guest_access(op))
            place_access(s, op, &position);
        else if (op->opc == INDEX_op_set_label || (op->opc == INDEX_op_call && *flags_of_call(op) == 0))
            close_all_groups();
        else if (op->opc == INDEX_op_call && !(*flags_of_call(op) & TCG_CALL_NO_READ_GLOBALS))
            close_reading_groups(NULL);
        position.is_repeatable &= can_be_repeated(s, op);
        follow_values(s, op);
    }
}

#ifdef IS_NATIVE
/* Does what `add_guard` does, by the window's limits. */
static TCGv_i64 add_window_guard(TCGContext *s, const struct group *group, TCGLabel *detour)
{
    TCGv_i64 address = operand(s, group->members[0].op, GUEST_ACCESS_ADDRESS);
    struct window_guard *guard = tcg_malloc(s, sizeof *guard);
    TCGv_i64 host = tcg_temp_new_i64(s);

    *guard = (struct window_guard){ group->start, MAX(group->start, group->end - WIDEST_ACCESS), group->writes, detour };
    if (group->is_aligned) {
        tcg_gen_addi_i64(s, host, address, group->aligned_place);
        tcg_gen_andi_i64(s, host, host, VECTOR_ALIGNMENT - 1);
        tcg_gen_brcondi_i64(s, TCG_COND_NE, host, 0, detour);
    }
    tcg_gen_op4(s, INDEX_op_qemu_st_i64, tcgv_i64_arg(s, address), tcgv_i64_arg(s, address), GUARD_MARK, (TCGArg)guard);
    detour->refs++;
    tcg_gen_mov_i64(s, host, address);
    return host;
}
#endif

/* Branches to `detour` unless the TLB lets the group go ahead, and returns the host's address of its first member. */
static TCGv_i64 add_guard(TCGContext *s, const struct group *group, TCGLabel *detour)
{
    TCGOp *first = group->members[0].op;
    TCGv_i64 address = operand(s, first, GUEST_ACCESS_ADDRESS);
    int tlb = TLB_MASK_TABLE_OFS(get_mmuidx(first->args[GUEST_ACCESS_MEMOP]));
    size_t allowed = group->writes ? offsetof(struct guarded_pages, write) : offsetof(struct guarded_pages, read);
    int64_t last = group->end - 1;
    uint64_t mask = TARGET_PAGE_MASK;
    TCGv_i64 entry = tcg_temp_new_i64(s);
    TCGv_i64 loaded = tcg_temp_new_i64(s);
    TCGv_i64 page = tcg_temp_new_i64(s);

    if (group->is_aligned) {
        /* The start of the last aligned piece tells both its page and whether it is aligned. */
        last -= (last - group->aligned_place) % VECTOR_ALIGNMENT;
        mask |= VECTOR_ALIGNMENT - 1;
    }
    tcg_gen_addi_i64(s, entry, address, group->start);
    tcg_gen_shri_i64(s, entry, entry, TARGET_PAGE_BITS - CPU_TLB_ENTRY_BITS);
    tcg_gen_ld_i64(s, loaded, s->cpu_env, tlb + offsetof(CPUTLBDescFast, mask));
    tcg_gen_and_i64(s, entry, entry, loaded);
    tcg_gen_ld_i64(s, loaded, s->cpu_env, tlb + offsetof(CPUTLBDescFast, table));
    tcg_gen_add_i64(s, entry, entry, loaded);
    /* The next page cannot be in this entry, so a match also rules out crossing into it. */
    tcg_gen_addi_i64(s, page, address, last);
    tcg_gen_andi_i64(s, page, page, mask);
    tcg_gen_ld_i64(s, loaded, as_pointer(entry), GUARDED_PAGES_OFFSET + allowed);
    tcg_gen_brcond_i64(s, TCG_COND_NE, page, loaded, detour);
    tcg_gen_ld_i64(s, entry, as_pointer(entry), offsetof(CPUTLBEntry, addend));
    tcg_gen_add_i64(s, entry, entry, address);
    tcg_temp_free_i64(s, page);
    tcg_temp_free_i64(s, loaded);
    return entry;
}

/* The op that does in the host's memory what `access` does in the guest's. */
static TCGOpcode host_access(const TCGOp *access)
{
    static const TCGOpcode loads_32[] = {
        [MO_UB] = INDEX_op_ld8u_i32,        [MO_SB] = INDEX_op_ld8s_i32, [MO_UW] = INDEX_op_ld16u_i32,
        [MO_SW] = INDEX_op_ld16s_i32,       [MO_UL] = INDEX_op_ld_i32,
    };
    static const TCGOpcode loads_64[] = {
        [MO_UB] = INDEX_op_ld8u_i64,  [MO_SB] = INDEX_op_ld8s_i64,  [MO_UW] = INDEX_op_ld16u_i64,
        [MO_SW] = INDEX_op_ld16s_i64, [MO_UL] = INDEX_op_ld32u_i64, [MO_SL] = INDEX_op_ld32s_i64,
        [MO_Q] = INDEX_op_ld_i64,
    };
    static const TCGOpcode stores_32[] = { INDEX_op_st8_i32, INDEX_op_st16_i32, INDEX_op_st_i32 };
    static const TCGOpcode stores_64[] = { INDEX_op_st8_i64, INDEX_op_st16_i64, INDEX_op_st32_i64, INDEX_op_st_i64 };
    MemOp memop = get_memop(access->args[GUEST_ACCESS_MEMOP]);

    switch (access->opc) {
    case INDEX_op_qemu_ld_i32:
        return loads_32[memop & MO_SSIZE];
    case INDEX_op_qemu_ld_i64:
        return loads_64[memop & MO_SSIZE];
    case INDEX_op_qemu_st_i32:
        return stores_32[memop & MO_SIZE];
    default:
        return stores_64[memop & MO_SIZE];
    }
}

static void share_lookup(TCGContext *s, const struct group *group)
{
    CCOp flags_operation = group->instruction->args[INSN_START_FLAGS_OPERATION];
    TCGLabel *detour = gen_new_label(s);
    TCGOp *end = tcg_last_op(s);
#ifdef IS_NATIVE
    TCGv_i64 host = uses_window(group->members[0].op) ? add_window_guard(s, group, detour) : add_guard(s, group, detour);
#else
    TCGv_i64 host = add_guard(s, group, detour);
#endif

    move_before(s, group->members[0].op, end);
    for (const struct member *member = group->members; member < group->members + group->size; member++) {
        member->op->opc = host_access(member->op);
        member->op->args[HOST_ACCESS_BASE] = tcgv_i64_arg(s, host);
        member->op->args[HOST_ACCESS_OFFSET] = member->place;
    }
    gen_set_label(s, detour);
    if (flags_operation != CC_OP_DYNAMIC)
        tcg_gen_movi_i32(s, s->cpu_cc_op, flags_operation);
    add_detour(s, group->instruction->args[INSN_START_ADDRESS], group->instructions_left);
}

void lookups_share(TCGContext *s, const uint8_t *left)
{
    find_groups(s, left);
    /* A guard's temporaries must be none that the decoder has freed, since those hold values where the guards go. */
    memset(s->free_temps, 0, sizeof s->free_temps);
    for (int i = 0; i < group_count; i++) {
        if (groups[i].size > 1)
            share_lookup(s, &groups[i]);
    }
}
