//! The structs and flags of termbits.h, which host terminals and the guest's pseudoterminals share.

super::guest_struct! {
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Termios {
        pub input: u32,
        pub output: u32,
        pub control: u32,
        pub local: u32,
        pub line_discipline: u8,
        pub characters: [u8; 19],
    }

    /// `Termios` with the speeds as numbers.
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Termios2 {
        pub basic: Termios,
        pub input_speed: u32,
        pub output_speed: u32,
    }

    /// System V's older and narrower form of `Termios`.
    pub struct Termio {
        modes: [u16; 4],
        line_discipline: u8,
        characters: [u8; 8],
        padding: u8,
    }

    #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
    pub struct WindowSize {
        pub rows: u16,
        pub columns: u16,
        pub width: u16,
        pub height: u16,
    }
}

macro_rules! constants {
    ($type:ty: $($name:ident = $value:literal),* $(,)?) => { $(pub const $name: $type = $value;)* };
}

// These are the input modes.
constants! { u32:
    IGNBRK = 0o1, BRKINT = 0o2, IGNPAR = 0o4, PARMRK = 0o10, INPCK = 0o20, ISTRIP = 0o40, INLCR = 0o100,
    IGNCR = 0o200, ICRNL = 0o400, IXON = 0o2000, IXANY = 0o4000, IXOFF = 0o10000, IMAXBEL = 0o20000,
    IUTF8 = 0o40000,
}

// These are the output modes.
constants! { u32: OPOST = 0o1, ONLCR = 0o4, OCRNL = 0o10, ONOCR = 0o20, ONLRET = 0o40, XTABS = 0o14000 }

// These are the control modes.
constants! { u32:
    B38400 = 0o17, CS6 = 0o20, CS7 = 0o40, CS8 = 0o60, CSTOPB = 0o100, CREAD = 0o200, PARENB = 0o400,
    PARODD = 0o1000, HUPCL = 0o2000, CLOCAL = 0o4000, CRTSCTS = 0o20000000000,
}

// These are the local modes.
constants! { u32:
    ISIG = 0o1, ICANON = 0o2, ECHO = 0o10, ECHOE = 0o20, ECHOK = 0o40, ECHONL = 0o100, NOFLSH = 0o200,
    TOSTOP = 0o400, ECHOCTL = 0o1000, ECHOPRT = 0o2000, ECHOKE = 0o4000, FLUSHO = 0o10000, PENDIN = 0o40000,
    IEXTEN = 0o100000,
}

// These are the places in `Termios::characters`.
constants! { usize:
    VINTR = 0, VQUIT = 1, VERASE = 2, VKILL = 3, VEOF = 4, VTIME = 5, VMIN = 6, VSTART = 8, VSTOP = 9,
    VSUSP = 10, VEOL = 11, VREPRINT = 12, VDISCARD = 13, VWERASE = 14, VLNEXT = 15, VEOL2 = 16,
}

/// The speed for each value of the `CBAUD` bits, with the extension bit counted as 16.
#[rustfmt::skip]
const SPEEDS: [u32; 24] = [
    0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400,
    0, 57600, 115_200, 230_400, 460_800, 500_000, 576_000, 921_600,
];
const SPEED_BITS: u32 = 0o17;
const CBAUDEX: u32 = 0o10000;
const FIRST_EXTENDED_SPEED: u32 = 16;

impl Termios {
    pub fn narrowed(&self) -> Termio {
        Termio {
            modes: [self.input, self.output, self.control, self.local].map(|modes| modes as u16),
            line_discipline: self.line_discipline,
            characters: std::array::from_fn(|index| self.characters[index]),
            padding: 0,
        }
    }

    /// Takes over as much as a `Termio` holds.
    pub fn overwritten_by(mut self, narrow: &Termio) -> Self {
        let all_modes = [&mut self.input, &mut self.output, &mut self.control, &mut self.local];
        for (modes, low_half) in all_modes.into_iter().zip(narrow.modes) {
            *modes = *modes & !u32::from(u16::MAX) | u32::from(low_half);
        }
        self.line_discipline = narrow.line_discipline;
        self.characters[..narrow.characters.len()].copy_from_slice(&narrow.characters);
        self
    }

    /// The speed that the control modes name, if they name one.
    pub fn speed(&self) -> Option<u32> {
        let first = if self.control & CBAUDEX == 0 { 0 } else { FIRST_EXTENDED_SPEED };
        SPEEDS.get((first + (self.control & SPEED_BITS)) as usize).copied().filter(|&speed| speed != 0)
    }

    /// The control modes that name a speed. One that has no name gets `CBAUDEX` alone, which says to look at the number.
    pub fn speed_bits(speed: u32) -> u32 {
        let index = SPEEDS.iter().position(|&known| known == speed);
        let index = index.map_or(FIRST_EXTENDED_SPEED, |index| index as u32);
        if index < FIRST_EXTENDED_SPEED { index } else { CBAUDEX | (index & SPEED_BITS) }
    }
}
