//! The `printf` behind a client request: integers, pointers, characters and strings, with widths.

use emumassif_syscalls::{Addr, Errno, Memory};

const LONGEST_TEXT: usize = 1 << 16;
const MODIFIERS: &str = "-0123456789lzh";

/// The guest's `va_list`, as the System V ABI lays it out.
struct VaList {
    gp_offset: u64,
    overflow_arg_area: Addr,
    reg_save_area: Addr,
}

impl VaList {
    const ARGUMENT_BYTES: u64 = 8;
    const REGISTER_ARGUMENTS: u64 = 6;

    fn read(memory: &mut Memory, at: Addr) -> Result<Self, Errno> {
        let [offsets, overflow_arg_area, reg_save_area]: [u64; 3] = memory.read(at.into())?;
        Ok(Self {
            gp_offset: u64::from(offsets as u32),
            overflow_arg_area: Addr(overflow_arg_area),
            reg_save_area: Addr(reg_save_area),
        })
    }

    fn next(&mut self, memory: &mut Memory) -> Result<u64, Errno> {
        let argument;
        if self.gp_offset < Self::REGISTER_ARGUMENTS * Self::ARGUMENT_BYTES {
            argument = self.reg_save_area + self.gp_offset;
            self.gp_offset += Self::ARGUMENT_BYTES;
        } else {
            argument = self.overflow_arg_area;
            self.overflow_arg_area = argument + Self::ARGUMENT_BYTES;
        }
        memory.read(argument.into())
    }
}

pub fn read_text(memory: &mut Memory, start: Addr) -> Result<String, Errno> {
    let bytes = memory.read_string(start, LONGEST_TEXT)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn format(template: Addr, va_list: Addr, memory: &mut Memory) -> Result<String, Errno> {
    let template = read_text(memory, template)?;
    let mut arguments = VaList::read(memory, va_list)?;
    let mut out = String::new();
    let mut rest = template.as_str();
    while let Some((literal, directive)) = rest.split_once('%') {
        let after_modifiers = directive.trim_start_matches(|character| MODIFIERS.contains(character));
        let modifiers = &directive[..directive.len() - after_modifiers.len()];
        let mut characters = after_modifiers.chars();
        let text = match characters.next() {
            Some('%') | None => "%".to_owned(),
            Some(conversion) => convert(conversion, modifiers, &mut arguments, memory)?,
        };
        out += literal;
        out += &padded(&text, modifiers);
        rest = characters.as_str();
    }
    Ok(out + rest)
}

fn convert(
    conversion: char,
    modifiers: &str,
    arguments: &mut VaList,
    memory: &mut Memory,
) -> Result<String, Errno> {
    let is_long = modifiers.contains(['l', 'z']);
    let signed = |value: u64| if is_long { value as i64 } else { i64::from(value as i32) };
    let unsigned = |value: u64| if is_long { value } else { u64::from(value as u32) };
    Ok(match conversion {
        'd' | 'i' => signed(arguments.next(memory)?).to_string(),
        'u' => unsigned(arguments.next(memory)?).to_string(),
        'x' => format!("{:x}", unsigned(arguments.next(memory)?)),
        'X' => format!("{:X}", unsigned(arguments.next(memory)?)),
        'p' => Addr(arguments.next(memory)?).to_string(),
        'c' => char::from(arguments.next(memory)? as u8).to_string(),
        's' => {
            let start = Addr(arguments.next(memory)?);
            read_text(memory, start).unwrap_or_else(|_| "(null)".to_owned())
        }
        unknown => format!("%{modifiers}{unknown}"),
    })
}

fn padded(text: &str, modifiers: &str) -> String {
    let digits = modifiers.trim_matches(|character: char| !character.is_ascii_digit());
    let width = digits.parse::<u8>().map_or(0, usize::from);
    match modifiers.chars().next() {
        Some('-') => format!("{text:<width$}"),
        Some('0') => format!("{text:0>width$}"),
        _ => format!("{text:>width$}"),
    }
}
