//! Lists every form of the vector, x87, BMI and plain integer instructions for guests/cpu/isa.c, from iced-x86's tables.
//! The tests in `instructions.rs` build that guest.

use std::fmt::Write;

use iced_x86::{
    Code, CpuidFeature, Encoder, EncodingKind, FastFormatter, Instruction, Mnemonic, OpCodeOperandKind,
    OpKind, Register, RflagsBits,
};

/// The offset of `mem` in isa.c's `state`.
const MEMORY_OFFSET: u32 = 832;
/// isa.c runs a form with this among its flags only when asked to by name.
const APPROXIMATE: u32 = 0x8000;
/// The x87's condition codes, as the upper half of a form's flags has them.
const C0_C2_C3: u32 = 0x4500 << 16;
const C1: u32 = 0x0200 << 16;

/// How a form's operands are chosen.
#[derive(Clone, Copy, PartialEq)]
enum Variant {
    /// Each operand is another register.
    Distinct,
    Memory,
    /// The memory is addressed from RIP, so the instruction's own length matters.
    Relative,
    /// All operands are one register.
    Same,
}

fn is_listed(code: Code) -> bool {
    use CpuidFeature::*;
    use Mnemonic::*;
    let form = code.op_code();
    let is_wanted = |feature: &CpuidFeature| {
        matches!(
            feature,
            MMX | SSE
                | SSE2
                | SSE3
                | SSSE3
                | SSE4_1
                | SSE4_2
                | AES
                | PCLMULQDQ
                | AVX
                | AVX2
                | FMA
                | F16C
                | VAES
                | VPCLMULQDQ
                | BMI1
                | BMI2
                | ADX
                | FPU
                | FPU287
                | FPU387
                | CMOV
        )
    };
    // These need operands that make sense, and isa.c has tests of its own for them.
    let is_by_hand = matches!(
        code.mnemonic(),
        Ldmxcsr | Vldmxcsr | Fldcw | Fldenv | Frstor | Fnsave | Fnstenv | Fnstsw | Fprem | Fprem1
    );
    // These leave an empty register on top, read digits that must be decimal, or are undocumented.
    let is_pointless = matches!(code.mnemonic(), Fdecstp | Fbld | Fstpnce | Ffreep)
        || format!("{code:?}").contains("_sti_D");
    // Those of the older instructions that only compute, and whose results are defined for any operands.
    let is_integer = matches!(
        code.mnemonic(),
        Add | Adc
            | Sub
            | Sbb
            | Cmp
            | And
            | Or
            | Xor
            | Test
            | Inc
            | Dec
            | Neg
            | Not
            | Mul
            | Imul
            | Mov
            | Movsx
            | Movsxd
            | Movzx
            | Xchg
            | Xadd
            | Cmpxchg
            | Movbe
            | Popcnt
            | Lzcnt
            | Seto
            | Setb
            | Sete
            | Setbe
            | Sets
            | Setp
            | Setl
            | Setle
    ) && !["moffs", "Sreg", "_cr", "_dr", "_tr", "r1"]
        .iter()
        .any(|odd| format!("{code:?}").replace("r16", "").contains(odd));
    form.is_instruction()
        && form.mode64()
        && !form.fwait()
        && matches!(form.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && (is_integer || code.cpuid_features().iter().all(is_wanted))
        && !is_by_hand
        && !is_pointless
}

fn immediate_kind(name: &str) -> OpKind {
    match name {
        "imm16" => OpKind::Immediate16,
        "imm32" => OpKind::Immediate32,
        "imm64" => OpKind::Immediate64,
        "imm8sex16" => OpKind::Immediate8to16,
        "imm8sex32" => OpKind::Immediate8to32,
        "imm8sex64" => OpKind::Immediate8to64,
        "imm32sex64" => OpKind::Immediate32to64,
        _ => OpKind::Immediate8,
    }
}

/// Chooses among the registers that isa.c fills and checks, for an operand of the kind with this name.
fn register(code: Code, name: &str, slot: usize) -> Register {
    let vector = [1, 10, 2, 12][slot];
    let general = [0, 9, 3, 1][slot];
    match name.split('_').next().unwrap() {
        "xmm" => Register::XMM0 + vector,
        "ymm" => Register::YMM0 + vector,
        "mm" => Register::MM6 + slot as u32 % 2,
        "r64" => Register::RAX + general,
        "r32" => Register::EAX + general,
        "r16" => Register::AX + general,
        "r8" => [Register::AH, Register::BL][slot % 2],
        "al" => Register::AL,
        "ax" => Register::AX,
        "eax" => Register::EAX,
        "rax" => Register::RAX,
        "st0" => Register::ST0,
        "sti" => Register::ST1,
        other => panic!("{code:?} has an operand of kind {other}"),
    }
}

/// Builds one variant of a form, or gives `None` if the form has no such variant.
fn instruction(code: Code, variant: Variant, immediate: u8) -> Option<Instruction> {
    let mut built = Instruction::default();
    built.set_code(code);
    let wants_memory = matches!(variant, Variant::Memory | Variant::Relative);
    let mut has_memory = false;
    for (position, &kind) in (0..).zip(code.op_code().op_kinds()) {
        let name = format!("{kind:?}");
        if kind == OpCodeOperandKind::seg_rDI {
            built.set_op_kind(position, OpKind::MemorySegRDI);
        } else if name.starts_with("imm") {
            built.set_op_kind(position, immediate_kind(&name));
            built.set_immediate_i64(position, (immediate as i8).into());
        } else if name.starts_with("mem") || (name.ends_with("_mem") && wants_memory) {
            built.set_op_kind(position, OpKind::Memory);
            built.set_memory_base(if variant == Variant::Relative { Register::RIP } else { Register::RSI });
            if name.contains("vsib") {
                built.set_memory_index(if name.ends_with('x') { Register::XMM10 } else { Register::YMM10 });
                built.set_memory_index_scale(4);
                built.set_memory_displacement64(32);
                built.set_memory_displ_size(1);
            }
            has_memory = true;
        } else {
            let slot = if variant == Variant::Same { 1 } else { position as usize % 4 };
            built.set_op_register(position, register(code, &name, slot));
        }
    }
    let is_gather = built.memory_index() != Register::None;
    let exists = match variant {
        Variant::Distinct => !has_memory,
        Variant::Memory | Variant::Relative => has_memory,
        // The engine gets this wrong for MMX registers, and we refuse it.
        Variant::Same if built.op0_register().is_mm() => {
            !format!("{code:?}").starts_with("Ph") && !has_memory
        }
        Variant::Same => !has_memory && built.op_count() > 1,
    };
    if exists && (!is_gather || variant == Variant::Memory) { Some(built) } else { None }
}

fn immediates(code: Code, variant: Variant) -> Vec<u8> {
    let name = format!("{:?}", code.mnemonic()).to_lowercase();
    match variant {
        _ if !code.op_code().op_kinds().iter().any(|kind| format!("{kind:?}").starts_with("imm")) => vec![0],
        Variant::Memory | Variant::Same => vec![0x01, 0xd6],
        Variant::Relative => vec![0x01],
        _ if name.contains("str") && name.contains("pcmp") => (0..128).collect(),
        _ if name.contains("cmp") => (0..32).collect(),
        _ => vec![0, 1, 2, 3, 4, 8, 11, 15, 16, 17, 0x1b, 31, 32, 0x39, 0x40, 0x71, 0x8c, 0xe6, 0xff],
    }
}

/// Which of isa.c's kinds of operand suits it.
fn operand_kind(code: Code) -> &'static str {
    let name = format!("{:?}", code.mnemonic()).to_lowercase();
    // A conversion is named for its source first.
    let source = match name.split_once('2') {
        Some((source, _)) if name.contains("cvt") => source,
        _ => &name,
    };
    match source {
        _ if name.starts_with('f') => "X87",
        _ if name.contains("pcmp") && name.contains("str") => "TEXT",
        _ if name.trim_start_matches('v').starts_with('p') => "INT",
        _ if source.ends_with("ss") || source.ends_with("ps") => "F32",
        _ if source.ends_with("sd") || source.ends_with("pd") => "F64",
        _ => "INT",
    }
}

/// The bits of EFLAGS, and above them of the x87's status, that it defines or leaves alone.
fn defined_flags(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    use RflagsBits as Bits;
    let arithmetic = [
        (Bits::CF, 1),
        (Bits::PF, 4),
        (Bits::AF, 0x10),
        (Bits::ZF, 0x40),
        (Bits::SF, 0x80),
        (Bits::OF, 0x800),
    ];
    let mut defined = 0;
    for (in_decoder, in_eflags) in arithmetic {
        if instruction.rflags_undefined() & in_decoder == 0 {
            defined |= in_eflags;
        }
    }
    let more = match instruction.mnemonic() {
        Fcom | Fcomp | Fcompp | Fucom | Fucomp | Fucompp | Ficom | Ficomp | Ftst => C0_C2_C3,
        Fxam => C0_C2_C3 | C1,
        Rcpss | Rcpps | Rsqrtss | Rsqrtps | Vrcpss | Vrcpps | Vrsqrtss | Vrsqrtps => APPROXIMATE,
        Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fyl2x | Fyl2xp1 => APPROXIMATE,
        _ => 0,
    };
    defined | more
}

/// Code around an instruction that keeps it to where CPUs agree.
fn surroundings(instruction: &Instruction) -> (&'static str, &'static str) {
    match instruction.mnemonic() {
        _ if instruction.memory_index() != Register::None && instruction.is_vsib64() => (
            "vpsllq ymm10,ymm10,61; vpsrlq ymm10,ymm10,61; vpcmpeqd ymm0,ymm0,ymm0; vpaddq ymm10,ymm10,ymm0; ",
            "",
        ),
        _ if instruction.memory_index() != Register::None => {
            ("vpslld ymm10,ymm10,29; vpsrad ymm10,ymm10,29; ", "")
        }
        // Which of several NaNs comes out differs between makers.
        Mnemonic::Dpps | Mnemonic::Vdpps => (
            "",
            "; vcmpunordps ymm0,ymm1,ymm1; vorps ymm1,ymm1,ymm0; vcmpunordps ymm0,ymm10,ymm10; vorps ymm10,ymm10,ymm0",
        ),
        Mnemonic::Dppd | Mnemonic::Vdppd => (
            "",
            "; vcmpunordpd ymm0,ymm1,ymm1; vorps ymm1,ymm1,ymm0; vcmpunordpd ymm0,ymm10,ymm10; vorps ymm10,ymm10,ymm0",
        ),
        _ => ("", ""),
    }
}

/// The instruction as directives for the assembler, which also works out a displacement from RIP.
fn assembly(instruction: &Instruction) -> String {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, 0).unwrap_or_else(|error| panic!("{:?}: {error}", instruction.code()));
    let displacement_at = encoder.get_constant_offsets().displacement_offset();
    let bytes: Vec<_> = encoder.take_buffer().iter().map(u8::to_string).collect();
    if !instruction.is_ip_rel_memory_operand() {
        return format!(".byte {}", bytes.join(","));
    }
    let head = bytes[..displacement_at].join(",");
    let tail = bytes[displacement_at + 4..].join(",");
    let to_end = bytes.len() - displacement_at;
    format!(".byte {head}; .long state + {MEMORY_OFFSET} - . - {to_end}; .byte {tail}")
}

/// The text of forms.inc.
pub fn all() -> String {
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_always_show_memory_size(true);
    let mut out = String::new();
    for code in Code::values().filter(|&code| is_listed(code)) {
        writeln!(out, "GROUP({})", operand_kind(code)).unwrap();
        for variant in [Variant::Distinct, Variant::Memory, Variant::Relative, Variant::Same] {
            for immediate in immediates(code, variant) {
                let Some(built) = instruction(code, variant, immediate) else {
                    continue;
                };
                let mut name = String::new();
                formatter.format(&built, &mut name);
                let flags = defined_flags(&built);
                let (before, after) = surroundings(&built);
                writeln!(out, "NAMED({flags}, \"{name}\", \"{before}{}{after}\")", assembly(&built)).unwrap();
            }
        }
    }
    out
}
