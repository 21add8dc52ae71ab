/* Has each store of a block's instructions reported before it is made, if blocks.rs has asked for that. blocks.c calls it. */

#include "ops.h"

static void add_report(TCGContext *s, TCGOp *store, TCGv_i64 constant, union store_site site)
{
    TCGOp *end = tcg_last_op(s);
    TCGOp *call;

    site.size = memop_size(get_memop(store->args[GUEST_ACCESS_MEMOP]));
    tcg_gen_movi_i64(s, constant, site.bits);
    call = tcg_emit_op(s, INDEX_op_call);
    TCGOP_CALLO(call) = 0;
    TCGOP_CALLI(call) = 3;
    call->args[0] = store->args[GUEST_ACCESS_ADDRESS];
    /* The bits beyond the store's size may be anything. */
    call->args[1] = store->args[GUEST_ACCESS_VALUE];
    call->args[2] = tcgv_i64_arg(s, constant);
    *callee(call) = (TCGArg)callbacks.stored;
    *flags_of_call(call) = TCG_CALL_NO_WRITE_GLOBALS;
    move_before(s, store, end);
}

void stores_report(TCGContext *s, TCGOp *const *starts, int count)
{
    TCGv_i64 constant = NULL;

    for (int i = 0; i < count; i++) {
        if (!starts[i])
            continue;
        union store_site site = { .address = starts[i]->args[INSN_START_ADDRESS], .instructions_left = count - i };

        for (TCGOp *op = QTAILQ_NEXT(starts[i], link); op && op->opc != INDEX_op_insn_start; op = QTAILQ_NEXT(op, link)) {
            if (!is_guest_store(op))
                continue;
            if (!constant) {
                /* It must be no temporary that the decoder has freed, since that may hold a value at a store. */
                memset(s->free_temps, 0, sizeof s->free_temps);
                constant = tcg_temp_new_i64(s);
            }
            add_report(s, op, constant, site);
        }
    }
}
