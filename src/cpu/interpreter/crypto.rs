//! AES rounds and carry-less multiplication, for the table in `vector.rs`. The steps have their names in FIPS 197.

use std::array::from_fn;

use super::lanes::{Vector, VectorInputs};
use super::vector::VectorFunction;

/// Four columns of four bytes.
type AesState = [u8; 16];

/// The first row of the matrix that each column is multiplied by, and that of its inverse.
const MIX: [u8; 4] = [2, 3, 1, 1];
const INVERSE_MIX: [u8; 4] = [14, 11, 13, 9];

pub fn function_for(name: &str) -> Option<VectorFunction> {
    Some(match name {
        "aesenc" => |x| x.zip(|state, key| add_round_key(mix_columns(shift_and_substitute(state), MIX), key)),
        "aesenclast" => |x| x.zip(|state, key| add_round_key(shift_and_substitute(state), key)),
        "aesdec" => |x| {
            x.zip(|state, key| add_round_key(mix_columns(unshift_and_substitute(state), INVERSE_MIX), key))
        },
        "aesdeclast" => |x| x.zip(|state, key| add_round_key(unshift_and_substitute(state), key)),
        "aesimc" => |x| Vector::of(mix_columns(x.b.at(0), INVERSE_MIX)),
        "aeskeygenassist" => assist_key_expansion,
        "pclmulqdq" => multiply_without_carries,
        _ => return None,
    })
}

/// Each odd word of the source gives two: its SubWord, and the RotWord of that with the round constant added.
fn assist_key_expansion(x: &VectorInputs) -> Vector {
    let round_constant = x.immediate as u32;
    Vector::build(|i| {
        let bytes = x.b.at::<[u8; 4]>(i | 1);
        let word = u32::from_le_bytes(bytes.map(|byte| S_BOXES.forward[usize::from(byte)]));
        if i % 2 == 0 { word } else { word.rotate_right(8) ^ round_constant }
    })
}

/// Bits 0 and 4 of the immediate choose a quadword from each half of `a` and of `b`.
fn multiply_without_carries(x: &VectorInputs) -> Vector {
    Vector::build(|half| {
        let a = x.a.0[2 * half + x.field(1, 0)];
        let b = x.b.0[2 * half + x.field(1, 4)];
        let mut product = 0;
        for bit in 0..64 {
            product ^= u128::from(a) * u128::from(b & (1 << bit));
        }
        product
    })
}

/// Multiplies in AES's field.
const fn times(mut byte: u8, mut factor: u8) -> u8 {
    /// The field's polynomial, without its highest term.
    const POLYNOMIAL: u8 = 0x1b;
    let mut product = 0;
    while factor != 0 {
        product ^= byte * (factor & 1);
        byte = (byte << 1) ^ ((byte >> 7) * POLYNOMIAL);
        factor >>= 1;
    }
    product
}

struct SBoxes {
    forward: [u8; 256],
    inverse: [u8; 256],
}

/// The S-box takes a byte to an affine function of its reciprocal in the field.
static S_BOXES: SBoxes = {
    const AFFINE_CONSTANT: u8 = 0x63;
    /// The powers of this reach every element but zero.
    const GENERATOR: u8 = 3;
    const RECIPROCAL_OF_GENERATOR: u8 = 0xf6;

    // The loop never reaches zero, so these initial values are its entries.
    let mut boxes = SBoxes { forward: [AFFINE_CONSTANT; 256], inverse: [0; 256] };
    let mut byte = 1_u8;
    let mut reciprocal = 1_u8;
    loop {
        let image = reciprocal
            ^ reciprocal.rotate_left(1)
            ^ reciprocal.rotate_left(2)
            ^ reciprocal.rotate_left(3)
            ^ reciprocal.rotate_left(4)
            ^ AFFINE_CONSTANT;
        boxes.forward[byte as usize] = image;
        boxes.inverse[image as usize] = byte;
        byte = times(byte, GENERATOR);
        reciprocal = times(reciprocal, RECIPROCAL_OF_GENERATOR);
        if byte == 1 {
            break boxes;
        }
    }
};

/// Does ShiftRows, which brings byte `5 * i` to place `i`, and SubBytes.
fn shift_and_substitute(state: AesState) -> AesState {
    from_fn(|i| S_BOXES.forward[usize::from(state[i * 5 % 16])])
}

/// Does InvShiftRows, which brings byte `13 * i` to place `i`, and InvSubBytes.
fn unshift_and_substitute(state: AesState) -> AesState {
    from_fn(|i| S_BOXES.inverse[usize::from(state[i * 13 % 16])])
}

#[inline(always)]
fn mix_columns(state: AesState, factors: [u8; 4]) -> AesState {
    from_fn(|i| {
        let column_start = i / 4 * 4;
        (0..4).fold(0, |sum, step| sum ^ times(state[column_start + (i + step) % 4], factors[step]))
    })
}

fn add_round_key(state: AesState, key: AesState) -> AesState {
    from_fn(|i| state[i] ^ key[i])
}
