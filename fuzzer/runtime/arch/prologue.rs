//! Moves the first instructions of a function elsewhere, so that a jump can take their place.
//!
//! It knows the instructions that compilers start functions with, and refuses the rest.

/// `int3`, which fills the bytes that must never run.
pub const FILLER: u8 = 0xcc;
pub const JUMP_LEN: usize = 5;
/// The most bytes that [`relocate`] reads.
pub const MAX_READ: usize = JUMP_LEN + 15;
/// The most bytes that [`relocate`] writes.
pub const MAX_WRITTEN: usize = 48;

/// A jump from one address to another, if they are within 2 GiB.
pub fn jump(from: usize, to: usize) -> Option<[u8; JUMP_LEN]> {
    let [a, b, c, d] = distance(from + JUMP_LEN, to)?;
    Some([0xe9, a, b, c, d])
}

fn distance(from: usize, to: usize) -> Option<[u8; 4]> {
    i32::try_from(to.wrapping_sub(from) as isize).ok().map(i32::to_le_bytes)
}

/// Returns the first instruction's length, and the offset of its operand that is relative to its end, if it has one.
fn measure(code: &[u8]) -> Option<(usize, Option<usize>)> {
    let prefixes = code.iter().take_while(|byte| matches!(byte, 0x40..=0x4f | 0x64 | 0xf3)).count();
    let is_wide = code[..prefixes].last().is_some_and(|prefix| prefix & 0xf8 == 0x48);
    let (opcode, next) = (*code.get(prefixes)?, *code.get(prefixes + 1)?);
    let with_operand = |at: usize, immediate: usize| {
        let (mode, base) = (code.get(at)? >> 6, code[at] & 7);
        let has_index = mode != 3 && base == 4;
        let has_no_base = mode == 0 && (base == 5 || has_index && code.get(at + 1)? & 7 == 5);
        let displacement = if has_no_base { 4 } else { [0, 1, 4, 0][usize::from(mode)] };
        Some((at + 1 + usize::from(has_index) + displacement + immediate, (mode == 0 && base == 5).then_some(at + 1)))
    };
    let (after, extension) = (prefixes + 1, next >> 3 & 7);
    match (opcode, next) {
        (0x50..=0x5f | 0x90, _) => Some((after, None)),
        (0xb8..=0xbf, _) => Some((after + if is_wide { 8 } else { 4 }, None)),
        (0xe9, _) => Some((after + 4, Some(after))),
        (0x0f, 0x05) => Some((after + 1, None)),
        (0x0f, 0x80..=0x8f) => Some((after + 5, Some(after + 1))),
        (0x0f, 0x1e | 0x1f | 0x40..=0x4f | 0xaf | 0xb6 | 0xb7 | 0xbe | 0xbf) => with_operand(after + 1, 0),
        (..0x40, _) if opcode & 7 < 4 => with_operand(after, 0),
        (0x63 | 0x84..=0x8b | 0x8d, _) => with_operand(after, 0),
        (0x80 | 0x83 | 0xc1 | 0xc6, _) => with_operand(after, 1),
        // `xbegin` shares its opcode with `mov`, but its operand is a relative address.
        (0xc7, 0xf8) => None,
        (0x81 | 0xc7, _) => with_operand(after, 4),
        (0xf6 | 0xf7, _) => with_operand(after, if extension > 1 { 0 } else { [1, 4][usize::from(opcode & 1)] }),
        (0xff, _) if extension == 4 => with_operand(after, 0),
        _ => None,
    }
}

/// Moves the start of `code`, which is at the address `from`, to the address `to`. Returns how many bytes have moved,
/// and new code that does the same and then jumps back to the rest.
pub fn relocate(code: &[u8; MAX_READ], from: usize, to: usize) -> Option<(usize, [u8; MAX_WRITTEN])> {
    let (mut moved, mut read, mut written) = ([FILLER; MAX_WRITTEN], 0, 0);
    while read < JUMP_LEN {
        let long;
        let (instruction, len, relative): (&[u8], _, _) = match code[read..] {
            // A short jump becomes a long jump, because its target is far from the new place.
            [short @ (0x70..=0x7f | 0xeb), offset, ..] => {
                let [a, b, c, d] = i32::from(offset as i8).to_le_bytes();
                long = if short == 0xeb { [0x90, 0xe9, a, b, c, d] } else { [0x0f, short + 0x10, a, b, c, d] };
                (&long, 2, Some(2))
            }
            _ => {
                let (len, relative) = measure(&code[read..])?;
                (code.get(read..read + len)?, len, relative)
            }
        };
        let copy = moved.get_mut(written..written + instruction.len())?;
        copy.copy_from_slice(instruction);
        (read, written) = (read + len, written + instruction.len());
        if let Some(field) = relative.and_then(|at| copy[at..].first_chunk_mut()) {
            let target = (from + read).wrapping_add_signed(i32::from_le_bytes(*field) as isize);
            *field = distance(to + written, target)?;
        }
    }
    moved.get_mut(written..written + JUMP_LEN)?.copy_from_slice(&jump(to + written, from + read)?);
    Some((read, moved))
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn moved_code_means_the_same_to_a_full_decoder() {
        const FROM: usize = 0x7000_0000_0000;
        const TO: usize = FROM - 0x1234_0000;
        let meaning = |instruction: &Instruction| {
            let target = match instruction.flow_control() {
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => instruction.near_branch_target(),
                _ => instruction.memory_displacement64(),
            };
            (instruction.mnemonic(), instruction.op0_register(), instruction.memory_base(), target)
        };
        let decode = |code: &[u8], at: usize| -> Vec<_> {
            Decoder::with_ip(64, code, at as u64, DecoderOptions::NONE).into_iter().collect()
        };
        let (mut random, mut compared) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..100_000 {
            let code: [u8; MAX_READ] = random.random();
            let Some((len, moved)) = relocate(&code, FROM, TO) else { continue };
            let mut old = decode(&code, FROM);
            old.retain(|instruction| instruction.ip() < (FROM + len) as u64);
            if old.iter().any(Instruction::is_invalid) {
                continue;
            }
            assert_eq!(old.iter().map(Instruction::len).sum::<usize>(), len, "{code:x?}");
            let is_real = |instruction: &Instruction| instruction.mnemonic() != Mnemonic::Nop;
            let new = decode(&moved, TO).into_iter().filter(is_real).map(|new| meaning(&new));
            let back = decode(&jump(TO, FROM + len).unwrap(), TO);
            let expected: Vec<_> = old.into_iter().chain(back).filter(is_real).map(|old| meaning(&old)).collect();
            assert_eq!(new.take(expected.len()).collect::<Vec<_>>(), expected, "{code:x?}");
            compared += 1;
        }
        assert!(compared > 5000, "{compared}");
    }
}
