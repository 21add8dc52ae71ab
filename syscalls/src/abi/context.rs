//! A thread's registers, as the kernel keeps them between turns and as the CPU and signal frames lay them out.

super::guest_struct! {
    /// The general registers in the order of their encoding, then the instruction pointer.
    pub struct Registers {
        pub rax: u64,
        pub rcx: u64,
        pub rdx: u64,
        pub rbx: u64,
        pub rsp: u64,
        pub rbp: u64,
        pub rsi: u64,
        pub rdi: u64,
        pub r8: u64,
        pub r9: u64,
        pub r10: u64,
        pub r11: u64,
        pub r12: u64,
        pub r13: u64,
        pub r14: u64,
        pub r15: u64,
        pub rip: u64,
    }

    /// x87 and SSE state as `fxsave` lays it out.
    pub struct FpuState {
        pub control: u16,
        pub status: u16,
        /// One bit per physical x87 register, set when it is in use.
        pub tags: u16,
        pub opcode: u16,
        pub instruction: u64,
        pub operand: u64,
        pub mxcsr: u32,
        pub mxcsr_mask: u32,
        /// The x87 registers, from the top of the stack down.
        pub st: [[u64; 2]; 8],
        pub xmm: [[u64; 2]; 16],
        pub reserved: [u64; 12],
    }

    /// What `xsave` writes, given x87, SSE and AVX state.
    pub struct XsaveArea {
        pub legacy: FpuState,
        /// A bit for each part that is here, rather than in its initial state.
        pub present: u64,
        pub rest_of_header: [u64; 7],
        pub ymm_upper: [[u64; 2]; 16],
    }

    /// Everything that the CPU holds for one thread.
    pub struct Context {
        pub regs: Registers,
        pub rflags: u64,
        pub fs_base: u64,
        pub gs_base: u64,
        pub fpu: FpuState,
        pub ymm_upper: [[u64; 2]; 16],
    }
}

impl FpuState {
    /// The state that programs and signal handlers start with.
    pub fn initial() -> Self {
        /// The x87 masks every exception, has extended precision and rounds to nearest.
        const X87_CONTROL: u16 = 0x37f;
        /// SSE masks every exception and rounds to nearest.
        const MXCSR: u32 = 0x1f80;
        /// Every defined bit of MXCSR may be set, denormals-are-zero among them.
        const MXCSR_MASK: u32 = 0xffff;
        Self { control: X87_CONTROL, mxcsr: MXCSR, mxcsr_mask: MXCSR_MASK, ..Self::default() }
    }
}

/// The parts of the state, as XCR0 numbers them.
impl XsaveArea {
    pub const X87_PART: u64 = 1 << 0;
    pub const SSE_PART: u64 = 1 << 1;
    pub const AVX_PART: u64 = 1 << 2;
    pub const ALL_PARTS: u64 = Self::X87_PART | Self::SSE_PART | Self::AVX_PART;
}

impl Context {
    /// The registers with which a new program starts.
    pub fn at_entry(rip: u64, rsp: u64) -> Self {
        const X86_EFLAGS_FIXED: u64 = 1 << 1;
        const X86_EFLAGS_IF: u64 = 1 << 9;
        let regs = Registers { rip, rsp, ..Registers::default() };
        Self { regs, rflags: X86_EFLAGS_FIXED | X86_EFLAGS_IF, fpu: FpuState::initial(), ..Self::default() }
    }
}
