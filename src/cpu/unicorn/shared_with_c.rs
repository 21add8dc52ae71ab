// The one list of the layouts and the values that C and Rust must agree on. `layout_checks.rs` asserts it of the
// Rust types, and `build.rs` asserts it of the C ones, so a change to one side alone does not compile.
//
// A field is given by its name, its name in C if that differs, and the range of bytes that it takes.
shared_with_c! {
    types {
        Counter = "struct counter", 40 bytes {
            budget: 0..8,
            running: 8..12,
            stack_floor: 16..24,
            last_stack_pointer: 24..32,
            stack_travel: 32..40,
        }
        BlockSummary = "union summary", 8 bytes {
            instructions: 0..2,
            traits: 2..4,
            stack_dip: 4..8,
        }
        Step = "struct step", 32 bytes {
            entry: 0..8,
            operation: 8..16,
            target: 16..24,
            length: 24..25,
            traits: 25..26,
            reports_stores: 26..27,
        }
        Callbacks = "struct callbacks", 56 bytes {
            begin_block: 0..8,
            plan_step: 8..16,
            end_block: 16..24,
            enter_block: 24..32,
            translate: 32..40,
            checkpoint: 40..48,
            stored: 48..56,
        }
        Parts = "struct parts", 80 bytes {
            registers: 0..8,
            xmm: 8..16,
            ymm_upper: 16..24,
            mxcsr: 24..32,
            counter: 32..40,
            fs_base: 40..48,
            gs_base: 48..56,
            tlb: 56..64,
            x87: 64..72,
            x87_values: 72..80,
        }
        X87Registers = "struct x87_registers", 16 bytes {
            top: 0..4,
            status: 4..6,
            control: 6..8,
            is_empty: 8..16,
        }
        X87Words = "struct x87_words", 4 bytes {
            control: 0..2,
            status: 2..4,
        }
        Registers = "struct registers", 136 bytes {
            rax = "general[R_EAX]": 0..8,
            rcx = "general[R_ECX]": 8..16,
            rdx = "general[R_EDX]": 16..24,
            rbx = "general[R_EBX]": 24..32,
            rsp = "general[R_ESP]": 32..40,
            rbp = "general[R_EBP]": 40..48,
            rsi = "general[R_ESI]": 48..56,
            rdi = "general[R_EDI]": 56..64,
            r8 = "general[8]": 64..72,
            r9 = "general[9]": 72..80,
            r10 = "general[10]": 80..88,
            r11 = "general[11]": 88..96,
            r12 = "general[12]": 96..104,
            r13 = "general[13]": 104..112,
            r14 = "general[14]": 112..120,
            r15 = "general[15]": 120..128,
            rip: 128..136,
        }
        FpuState = "struct fpu_state", 512 bytes {
            control: 0..2,
            status: 2..4,
            tags: 4..6,
            opcode: 6..8,
            instruction: 8..16,
            operand: 16..24,
            mxcsr: 24..28,
            mxcsr_mask: 28..32,
            st: 32..160,
            xmm: 160..416,
            reserved: 416..512,
        }
        Context = "struct context", 928 bytes {
            regs: 0..136,
            rflags: 136..144,
            fs_base: 144..152,
            gs_base: 152..160,
            fpu: 160..672,
            ymm_upper: 672..928,
        }
        Continuation = "enum continuation", 4 bytes {}

        // The rest are the engine's own types, which Rust reads in place.
        Tlb = "CPUTLBDescFast", 16 bytes {
            mask: 0..8,
            entries = "table": 8..16,
        }
        TlbEntry = "CPUTLBEntry", 64 bytes {
            read = "addr_read": 0..8,
            write = "addr_write": 8..16,
            to_host = "addend": 32..40,
        }
        ZmmRegister = "ZMMReg", 64 bytes {}
        YmmHalf = "XMMReg", 16 bytes {}
        X87Value = "FPReg", 16 bytes {}
    }

    values {
        StepTraits::ENDS_BEFORE.bits(), "ENDS_BEFORE" = 1;
        StepTraits::ENDS_AFTER.bits(), "ENDS_AFTER" = 2;
        StepTraits::ENGINE_RUNS_IT.bits(), "ENGINE_RUNS_IT" = 4;
        StepTraits::WRITES_FLAGS.bits(), "WRITES_FLAGS" = 8;
        StepTraits::WRITES_REGISTERS.bits(), "WRITES_REGISTERS" = 16;
        StepTraits::ALIGNED.bits(), "ALIGNED" = 32;
        StepTraits::ONLY_VECTORS.bits(), "ONLY_VECTORS" = 64;
        StepTraits::CHECKPOINT.bits(), "CHECKPOINT" = 128;
        LONGEST_BLOCK, "LONGEST_BLOCK" = 64;
        RunningBlock::INSTRUCTIONS_SHIFT, "RUNNING_INSTRUCTIONS_SHIFT" = 16;
        Continuation::GoOn, "GO_ON" = 0;
        Continuation::GoToRip, "GO_TO_RIP" = 1;
        Continuation::Stop, "STOP" = 2;
        STOPPED_BY_CALLBACK, "STOPPED_BY_CALLBACK" = -1;
        STOPPED_BY_SYSCALL, "STOPPED_BY_SYSCALL" = -2;
        STOPPED_BY_LOST_PAGE, "STOPPED_BY_LOST_PAGE" = -3;
        MMU_DATA_LOAD, "MMU_DATA_LOAD" = 0;
        MMU_DATA_STORE, "MMU_DATA_STORE" = 1;
        MMU_INST_FETCH, "MMU_INST_FETCH" = 2;
        Prot::READ.bits(), "PAGE_READ" = 1;
        Prot::WRITE.bits(), "PAGE_WRITE" = 2;
        Prot::EXEC.bits(), "PAGE_EXEC" = 4;
        PAGE_SIZE, "TARGET_PAGE_SIZE" = 4096;
    }
}
