//! A thread's registers as gdb knows them, from the GDB manual's "i386 Features". One table gives both the
//! description that gdb asks for and the order of the values.

use std::mem::offset_of;
use std::ops::Range;

use emumassif_syscalls::{Addr, Context, FpuState};
use zerocopy::IntoBytes;

/// The selectors with which Linux runs a 64-bit program.
const USER_CS: u64 = 0x33;
const USER_SS: u64 = 0x2b;
/// The engine keeps these bits of RFLAGS for a program: the arithmetic flags, and the direction.
const WRITABLE_FLAGS: u64 = 0xcd5;

const FLAGS_TYPE: &str = r#"<flags id="flags" size="4"><field name="CF" start="0" end="0"/>
<field name="PF" start="2" end="2"/><field name="AF" start="4" end="4"/><field name="ZF" start="6" end="6"/>
<field name="SF" start="7" end="7"/><field name="TF" start="8" end="8"/><field name="IF" start="9" end="9"/>
<field name="DF" start="10" end="10"/><field name="OF" start="11" end="11"/></flags>"#;

const VECTOR_TYPE: &str = r#"<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/>
<vector id="v16i8" type="int8" count="16"/><vector id="v8i16" type="int16" count="8"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<union id="vector"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v8_int16" type="v8i16"/><field name="v4_int32" type="v4i32"/>
<field name="v2_int64" type="v2i64"/><field name="uint128" type="uint128"/></union>"#;

/// A group of registers that gdb knows by its name.
struct Feature {
    name: &'static str,
    types: &'static str,
    registers: Vec<Register>,
}

struct Register {
    name: String,
    kind: &'static str,
    bytes: usize,
    place: Place,
}

enum Place {
    /// These bytes of a `Context`. There may be fewer than gdb shows.
    Stored(Range<usize>),
    /// Writing it has no effect.
    Computed(fn(&Context) -> u64),
}

impl Register {
    fn stored(name: &str, kind: &'static str, bytes: usize, offset: usize) -> Self {
        Self { name: name.to_owned(), kind, bytes, place: Place::Stored(offset..offset + bytes) }
    }

    fn computed(name: &str, bytes: usize, value: fn(&Context) -> u64) -> Self {
        Self { name: name.to_owned(), kind: "int", bytes, place: Place::Computed(value) }
    }

    /// One of the x87's 16-bit words, which gdb shows in 32 bits.
    fn x87_word(name: &str, offset: usize) -> Self {
        Self { bytes: 4, ..Self::stored(name, "int", 2, offset) }
    }
}

/// `count` registers that are stored 16 bytes apart. `name` has a `#` for the number.
fn bank(name: &str, kind: &'static str, bytes: usize, offset: usize, count: usize) -> Vec<Register> {
    let register = |number: usize| {
        Register::stored(&name.replace('#', &number.to_string()), kind, bytes, offset + 16 * number)
    };
    (0..count).map(register).collect()
}

/// The x87's tag word has two bits for each register, both set if it is empty.
fn tag_word(fpu: &FpuState) -> u64 {
    (0..8).filter(|register| fpu.tags >> register & 1 == 0).map(|register| 0b11 << (2 * register)).sum()
}

fn core_registers() -> Vec<Register> {
    macro_rules! general {
        ($($name:ident: $kind:literal),*) => {
            vec![$(Register::stored(stringify!($name), $kind, 8, offset_of!(Context, regs.$name))),*]
        };
    }
    let mut registers = general!(
        rax: "int64", rbx: "int64", rcx: "int64", rdx: "int64", rsi: "int64", rdi: "int64", rbp: "data_ptr",
        rsp: "data_ptr", r8: "int64", r9: "int64", r10: "int64", r11: "int64", r12: "int64", r13: "int64",
        r14: "int64", r15: "int64", rip: "code_ptr"
    );
    registers.push(Register::stored("eflags", "flags", 4, offset_of!(Context, rflags)));
    registers.push(Register::computed("cs", 4, |_| USER_CS));
    registers.push(Register::computed("ss", 4, |_| USER_SS));
    registers.extend(["ds", "es", "fs", "gs"].map(|name| Register::computed(name, 4, |_| 0)));
    registers.extend(bank("st#", "i387_ext", 10, offset_of!(Context, fpu.st), 8));
    registers.extend([
        Register::x87_word("fctrl", offset_of!(Context, fpu.control)),
        Register::x87_word("fstat", offset_of!(Context, fpu.status)),
        Register::computed("ftag", 4, |context| tag_word(&context.fpu)),
        Register::stored("fiseg", "int", 4, offset_of!(Context, fpu.instruction) + 4),
        Register::stored("fioff", "int", 4, offset_of!(Context, fpu.instruction)),
        Register::stored("foseg", "int", 4, offset_of!(Context, fpu.operand) + 4),
        Register::stored("fooff", "int", 4, offset_of!(Context, fpu.operand)),
        Register::x87_word("fop", offset_of!(Context, fpu.opcode)),
    ]);
    registers
}

fn features() -> [Feature; 5] {
    let mut sse = bank("xmm#", "vector", 16, offset_of!(Context, fpu.xmm), 16);
    sse.push(Register::stored("mxcsr", "int", 4, offset_of!(Context, fpu.mxcsr)));
    // This says that no syscall is to be restarted, which our kernel sees to by itself.
    let linux = vec![Register::computed("orig_rax", 8, |_| u64::MAX)];
    let segments = vec![
        Register::stored("fs_base", "int", 8, offset_of!(Context, fs_base)),
        Register::stored("gs_base", "int", 8, offset_of!(Context, gs_base)),
    ];
    let avx = bank("ymm#h", "uint128", 16, offset_of!(Context, ymm_upper), 16);
    [
        Feature { name: "core", types: FLAGS_TYPE, registers: core_registers() },
        Feature { name: "sse", types: VECTOR_TYPE, registers: sse },
        Feature { name: "linux", types: "", registers: linux },
        Feature { name: "segments", types: "", registers: segments },
        Feature { name: "avx", types: "", registers: avx },
    ]
}

fn all_registers() -> impl Iterator<Item = Register> {
    features().into_iter().flat_map(|feature| feature.registers)
}

/// The document `target.xml`.
pub fn description() -> String {
    let mut xml = "<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>".to_owned();
    for Feature { name, types, registers } in features() {
        xml += &format!(r#"<feature name="org.gnu.gdb.i386.{name}">{types}"#);
        for Register { name, kind, bytes, .. } in registers {
            xml += &format!(r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, 8 * bytes);
        }
        xml += "</feature>";
    }
    xml + "</target>"
}

/// The name and the value of each general register.
pub fn general(context: &Context) -> impl Iterator<Item = (String, Addr)> {
    const COUNT: usize = 16;
    let bytes = read_all(context);
    let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| Addr(u64::from_le_bytes(word))));
    core_registers().into_iter().map(|register| register.name).zip(values).take(COUNT)
}

pub fn read_all(context: &Context) -> Vec<u8> {
    let mut values = Vec::new();
    for register in all_registers() {
        let end = values.len() + register.bytes;
        match register.place {
            Place::Stored(range) => values.extend(&context.as_bytes()[range]),
            Place::Computed(value) => values.extend(value(context).to_le_bytes()),
        }
        values.resize(end, 0);
    }
    values
}

/// The context with one register changed, or `None` if the number or the size is wrong.
pub fn written(context: &Context, number: u64, value: &[u8]) -> Option<Context> {
    let register =
        all_registers().nth(number.try_into().ok()?).filter(|register| register.bytes == value.len())?;
    let mut changed = *context;
    if let Place::Stored(range) = register.place {
        changed.as_mut_bytes()[range.clone()].copy_from_slice(&value[..range.len()]);
    }
    changed.rflags = context.rflags & !WRITABLE_FLAGS | changed.rflags & WRITABLE_FLAGS;
    changed.fpu.mxcsr &= context.fpu.mxcsr_mask;
    Some(changed)
}
