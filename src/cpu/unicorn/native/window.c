/* Keeps the window's limits, which native.h explains. They are a second TLB for one space, and tlb.c keeps them in step
   with the first. `Memory` puts the pages themselves at their addresses. */

#include "../engine.h"
#include <asm/prctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGES (1ull << PAGE_NUMBER_BITS)
/* No access passes this, since the lowest page is never mapped. Unlike 0, it says that its page is on the list. */
#define CLOSED 1
/* An instruction that has missed so often, as in a shared mapping, is translated again for the TLB. */
#define MOST_MISSES 100
#define MISS_COUNTERS (1 << 16)

/* Instructions that share a counter share its verdict, which only changes their speed. */
static uint8_t misses[MISS_COUNTERS];

uint64_t *window_limits;
/* This has the numbers of the pages that have a limit, so that forgetting costs no more than filling did. */
static uint64_t *listed;
static size_t listed_count, listed_room;

bool window_open(void)
{
    const size_t size = 2 * PAGES * sizeof *window_limits;
    void *limits = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (limits == MAP_FAILED)
        return false;
    madvise(limits, size, MADV_NOHUGEPAGE);
    madvise(limits, size, MADV_DONTDUMP);
    window_limits = limits;
    return syscall(SYS_arch_prctl, ARCH_SET_GS, limits) == 0;
}

/* An open page's limit lets accesses reach into the next page if that is open too. */
static void open_page(uint64_t *limits, uint64_t number)
{
    const uint64_t pages = limits[number + 1] > CLOSED ? 2 : 1;

    limits[number] = ((number + pages) << TARGET_PAGE_BITS) - WIDEST_ACCESS + 1;
}

static void set_page(uint64_t *limits, uint64_t number, bool is_open)
{
    if (is_open)
        open_page(limits, number);
    else if (limits[number] > CLOSED)
        limits[number] = CLOSED;
    else
        return;
    if (limits[number - 1] > CLOSED)
        open_page(limits, number - 1);
}

static bool list(uint64_t number)
{
    if (listed_count == listed_room) {
        const size_t room = 2 * listed_room + 1024;
        uint64_t *longer = realloc(listed, room * sizeof *listed);

        if (!longer)
            return false;
        listed = longer;
        listed_room = room;
    }
    listed[listed_count++] = number;
    return true;
}

void window_set_page(uint64_t page, int allowed)
{
    const uint64_t number = page >> TARGET_PAGE_BITS;

    if (!window_limits[number] && (!allowed || !list(number)))
        return;
    set_page(window_limits, number, allowed);
    set_page(window_limits + PAGES, number, allowed & PAGE_WRITE);
}

void window_forget_pages(void)
{
    while (listed_count > 0) {
        const uint64_t number = listed[--listed_count];

        window_limits[number] = 0;
        /* A store would give memory to a part of the table that has none. */
        if (window_limits[PAGES + number])
            window_limits[PAGES + number] = 0;
    }
}

static uint8_t *misses_of(uint64_t instruction)
{
    return &misses[(instruction ^ instruction / MISS_COUNTERS) % MISS_COUNTERS];
}

void window_forget_misses(void)
{
    memset(misses, 0, sizeof misses);
}

void window_note_miss(uint64_t address, uintptr_t place)
{
    const TranslationBlock *block;
    uint8_t *count;

    /* A page that is open only refuses its last few bytes. */
    if (!(env->hflags & IN_WINDOW) || window_limits[address >> TARGET_PAGE_BITS] > CLOSED)
        return;
    block = tcg_tb_lookup(uc->tcg_ctx, place - 1);
    if (!block)
        return;
    count = misses_of(engine_instruction_at(place));
    if (*count < MOST_MISSES && ++*count < MOST_MISSES)
        return;
    /* For a detour, this also drops the translation whose guard has failed. */
    if (!(block->cflags & CF_INVALID))
        engine_forget_code(block->page_addr[0] + (block->pc & ~TARGET_PAGE_MASK), 1);
}

bool window_suits(uint64_t instruction)
{
    return *misses_of(instruction) < MOST_MISSES;
}
