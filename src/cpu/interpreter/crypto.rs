//! AES rounds, per FIPS 197, and carry-less multiplication.

use std::array::from_fn;

use super::lanes::Vector;
use super::vector::Compute;

/// Four columns of four bytes.
type State = [u8; 16];

pub fn compute_for(name: &str) -> Option<Compute> {
    Some(match name {
        "aesenc" => |x| x.zip(|state, key| with_key(mix(forward(state), [2, 3, 1, 1]), key)),
        "aesenclast" => |x| x.zip(|state, key| with_key(forward(state), key)),
        "aesdec" => |x| x.zip(|state, key| with_key(mix(backward(state), UNMIX), key)),
        "aesdeclast" => |x| x.zip(|state, key| with_key(backward(state), key)),
        "aesimc" => |x| Vector::of(mix(x.b.at(0), UNMIX)),
        "aeskeygenassist" => |x| {
            Vector::build(|i| {
                let word =
                    u32::from_le_bytes(x.b.at::<[u8; 4]>(i | 1).map(|byte| BOXES.0[usize::from(byte)]));
                if i % 2 == 0 { word } else { word.rotate_right(8) ^ x.immediate as u32 }
            })
        },
        "pclmulqdq" => |x| {
            Vector::build(|half| {
                let (a, b) = (x.a.0[2 * half + x.field(1, 0)], x.b.0[2 * half + x.field(1, 4)]);
                (0..64).fold(0, |sum, bit| sum ^ (u128::from(a) * u128::from(b & 1 << bit)))
            })
        },
        _ => return None,
    })
}

const UNMIX: [u8; 4] = [14, 11, 13, 9];

/// In AES's field.
const fn times(mut byte: u8, mut factor: u8) -> u8 {
    let mut product = 0;
    while factor != 0 {
        product ^= byte * (factor & 1);
        (byte, factor) = (byte << 1 ^ ((byte >> 7) * 0x1b), factor >> 1);
    }
    product
}

/// The S-box and its inverse. Powers of 3 reach every element but zero, and 0xf6 is 3's inverse.
static BOXES: ([u8; 256], [u8; 256]) = {
    let (mut boxes, mut power, mut inverse) = (([0x63; 256], [0; 256]), 1_u8, 1_u8);
    loop {
        let spread =
            inverse.rotate_left(1) ^ inverse.rotate_left(2) ^ inverse.rotate_left(3) ^ inverse.rotate_left(4);
        let image = inverse ^ spread ^ 0x63;
        (boxes.0[power as usize], boxes.1[image as usize]) = (image, power);
        (power, inverse) = (times(power, 3), times(inverse, 0xf6));
        if power == 1 {
            break boxes;
        }
    }
};

/// Shifts the rows and substitutes the bytes.
fn forward(state: State) -> State {
    from_fn(|i| BOXES.0[usize::from(state[i * 5 % 16])])
}

fn backward(state: State) -> State {
    from_fn(|i| BOXES.1[usize::from(state[i * 13 % 16])])
}

#[inline(always)]
fn mix(state: State, factors: [u8; 4]) -> State {
    from_fn(|i| (0..4).fold(0, |sum, step| sum ^ times(state[i / 4 * 4 + (i + step) % 4], factors[step])))
}

fn with_key(state: State, key: State) -> State {
    from_fn(|i| state[i] ^ key[i])
}
