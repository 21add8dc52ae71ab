//! Patches a copy of Unicorn's `tcg.c`, so that it calls the functions in src/cpu/unicorn/native/code_generator.c.

/// Replaces the first `old` in a function of the engine's.
struct Edit {
    function: &'static str,
    old: &'static str,
    new: &'static str,
}

/// A release build takes this for a promise, and would drop the branches that we add.
const NO_PIN_OUTPUT: &str = "tcg_debug_assert(!ots->fixed_reg);";
const NO_PIN_RESULT: &str = "tcg_debug_assert(!ts->fixed_reg);";

const EDITS: &[Edit] = &[
    Edit { function: "tcg_prologue_init", old: "tcg_target_qemu_prologue(s);", new: "emit_prologue(s);" },
    Edit {
        function: "tcg_reg_alloc_do_movi",
        old: NO_PIN_OUTPUT,
        new: "if (ots->fixed_reg) { tcg_out_movi(s, ots->type, ots->reg, val); return set_pin(s, ots, ots->reg); }",
    },
    Edit {
        function: "tcg_reg_alloc_mov",
        old: NO_PIN_OUTPUT,
        new: "if (ots->fixed_reg && ts->val_type != TEMP_VAL_CONST) return set_pin_from(s, ots, ts, IS_DEAD_ARG(1));",
    },
    Edit {
        function: "tcg_reg_alloc_op",
        old: "if (def->flags & TCG_OPF_CALL_CLOBBER) {",
        new: "free_scratch_registers(s, op, i_allocated_regs); if (def->flags & TCG_OPF_CALL_CLOBBER) {",
    },
    Edit {
        function: "tcg_reg_alloc_op",
        old: NO_PIN_RESULT,
        new: "if (ts->fixed_reg) { \
              new_args[i] = register_for_pin(s, ts, arg_ct, new_args, const_args, i_allocated_regs, o_allocated_regs); \
              tcg_regset_set_reg(o_allocated_regs, new_args[i]); continue; }",
    },
    Edit {
        function: "tcg_reg_alloc_op",
        old: NO_PIN_RESULT,
        new: "if (ts->fixed_reg) set_pin(s, ts, new_args[i]);",
    },
    Edit { function: "tcg_reg_alloc_op", old: "tcg_out_op(s, op->opc,", new: "emit_op(s, op," },
    Edit {
        function: "tcg_reg_alloc_call",
        old: "tcg_out_call(s, func_addr);",
        new: "emit_call(s, func_addr, flags);",
    },
    Edit {
        function: "tcg_reg_alloc_call",
        old: NO_PIN_RESULT,
        new: "if (ts->fixed_reg) { set_pin(s, ts, tcg_target_call_oarg_regs[i]); continue; }",
    },
    Edit {
        function: "tcg_gen_code",
        old: "tcg_reg_alloc_start(s);",
        new: "tcg_reg_alloc_start(s); begin_code();",
    },
    Edit { function: "tcg_gen_code", old: "tcg_optimize(s);", new: "tcg_optimize(s); improve_ops(s);" },
    Edit { function: "tcg_gen_code", old: "tcg_out_label(", new: "forget_stored_pins(); tcg_out_label(" },
    Edit {
        function: "tcg_gen_code",
        old: "tcg_out_ldst_finalize(s);",
        new: "emit_escapes_of_accesses(s) ? 0 : -1;",
    },
];

/// Where `old` first stands within the definition of `function`, whose braces start their lines.
fn find(source: &str, Edit { function, old, .. }: &Edit) -> Option<usize> {
    let name = format!(" {function}(");
    let mut bodies = source.match_indices(&name).filter_map(|(start, _)| {
        let end = start + source[start..].find(')')?;
        source[end..].starts_with(")\n{").then_some(end)
    });
    let body = bodies.next()?;
    let length = source[body..].find("\n}")?;
    Some(body + source[body..body + length].find(old)?)
}

pub fn apply(mut source: String) -> Result<String, String> {
    for edit in EDITS {
        let place = find(&source, edit).ok_or_else(|| {
            format!("Unicorn's {} no longer has `{}`; adapt build/patch.rs", edit.function, edit.old)
        })?;
        source.replace_range(place..place + edit.old.len(), edit.new);
    }
    Ok(source)
}
