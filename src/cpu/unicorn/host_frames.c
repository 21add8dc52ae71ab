/* What the engine needs for host frames, whose bytes lie in the host's mapping of a file and not in the arena: a way
   to run code from them, and a way out when the host takes one away. tlb.c and the handler of SIGBUS call it. */

#include "engine.h"
#include <unwind.h>

/* The engine goes through these one by one whenever it looks for a translation of such code. */
#define MOST_CODE_PAGES 1024

/* The engine knows code by the offset that its list of RAM gives for the host's address. So each page of code gets an
   entry there, with its frame's offset. */
static RAMBlock code_pages[MOST_CODE_PAGES];
static size_t code_page_count;

static void forget_code_pages(void)
{
    while (code_page_count > 0) {
        code_page_count--;
        QLIST_REMOVE(&code_pages[code_page_count], next);
    }
    tlb_forget_all();
}

void host_frames_name_code(uint8_t *host, uint64_t frame_offset)
{
    RAMBlock *arena = QLIST_FIRST(&uc->ram_list.blocks);
    RAMBlock *page;

    for (page = code_pages; page < code_pages + code_page_count; page++) {
        if (page->host == host) {
            page->offset = frame_offset;
            return;
        }
    }
    if (code_page_count == MOST_CODE_PAGES)
        forget_code_pages();
    page = &code_pages[code_page_count++];
    *page = (RAMBlock){ .mr = arena->mr, .host = host, .offset = frame_offset, .max_length = TARGET_PAGE_SIZE };
    QLIST_INSERT_AFTER(arena, page, next);
}

/* Stops a walk up the host's stack at translated code, and gives the place in it as a return address. */
static _Unwind_Reason_Code find_translated_code(struct _Unwind_Context *frame, void *found)
{
    int is_interrupted;
    uintptr_t place = _Unwind_GetIPInfo(frame, &is_interrupted);

    if (place - (uintptr_t)uc->tcg_ctx->code_gen_buffer >= uc->tcg_ctx->code_gen_buffer_size)
        return _URC_NO_REASON;
#ifdef IS_NATIVE
    /* DWARF has the same numbers for these registers as the engine. */
    for (int i = 0; i < ARRAY_SIZE(pins) && is_interrupted; i++)
        *(uint64_t *)((uint8_t *)env + pins[i].offset) = _Unwind_GetGR(frame, pins[i].host);
#endif
    *(uintptr_t *)found = is_interrupted ? place + GETPC_ADJ : place;
    return _URC_END_OF_STACK;
}

/* An access that misses the TLB or crosses a page calls the engine from a stub at its translation's end. Given the place
   after that call, if the walk has found one, this finds the place after the access. */
static uintptr_t place_after_access(uintptr_t in_stub)
{
#if defined(IS_NATIVE)
    return escapes_access;
#elif defined(__aarch64__)
    const uint32_t branch_opcode = 0x05, offset_bits = 26;
    const uint32_t *branch = (const uint32_t *)in_stub;

    if (!branch)
        return 0;
    while (*branch >> offset_bits != branch_opcode)
        branch++;
    return (uintptr_t)(branch + sextract32(*branch, 0, offset_bits));
#else
#error "the engine's stubs are not known for this host"
#endif
}

/* Sets RIP and the flags to those before the instruction that is accessing memory. The registers already are. */
static bool restore_state(void)
{
    const uint64_t no_address = -1;
    uintptr_t place = 0;

    _Unwind_Backtrace(find_translated_code, &place);
    env->eip = no_address;
    cpu_restore_state(cpu, place, true);
    if (env->eip == no_address)
        cpu_restore_state(cpu, place_after_access(place), true);
    return env->eip != no_address;
}

/* Stops the engine before the instruction whose access to `host` has raised SIGBUS. It returns if there is none. */
void host_frames_rescue(void *host)
{
    if (!tlb_leads_to(host))
        return;
    if (translating) {
        env->eip = translating->pc;
        /* Only a detour belongs to the block that was counted last. */
        if (!(translating->cflags & DETOUR))
            COUNTER->running = 0;
    } else if (!restore_state()) {
        return;
    }
    tlb_forget_all();
    stop_reason = STOPPED_BY_LOST_PAGE;
    engine_leave(STOP);
}
