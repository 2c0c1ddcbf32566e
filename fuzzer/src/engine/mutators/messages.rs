//! Mutates a session with a peer, either within one message or in the order of the messages.

use super::havoc::{Havoc, Recipe, Source};
use super::tokens::Vocabulary;
use crate::abi::session::{MAX_MESSAGES, NEXT, spans};
use crate::engine::corpus::LibaflState;
use crate::engine::random::Choices;

use libafl::state::HasRand;

type Messages = Vec<Vec<u8>>;

fn messages(input: &[u8]) -> Messages {
    spans(input).take(MAX_MESSAGES).map(|span| input[span].to_vec()).collect()
}

pub fn mutate(
    havoc: &mut Havoc,
    state: &mut LibaflState,
    vocabulary: &Vocabulary,
    parent: &Source,
    mut emit: impl FnMut(&[u8], Recipe),
) {
    let mut all = messages(parent.input);
    let latest = spans(parent.input).take_while(|span| span.start <= parent.focus.start).take(all.len()).count() - 1;
    let random = state.rand_mut();
    let (mut at, kind) = (if random.one_in(2) { latest } else { random.under(all.len()) }, random.under(8));
    if kind == 0 {
        return havoc.mutate_bytes(state, vocabulary, parent, emit);
    }
    let mut emit_all = |all: &Messages, recipe| {
        let whole = all.join(NEXT);
        emit(&whole[..whole.len().min(parent.max_len)], recipe);
    };
    for _ in (kind >= 5).then(|| 0..state.rand_mut().size(3)).into_iter().flatten() {
        at = rearrange(state, vocabulary, &mut all, at).min(all.len() - 1);
    }
    if kind >= 6 {
        return emit_all(&all, Recipe::default());
    }
    let message = std::mem::take(&mut all[at]);
    let start = spans(parent.input).nth(at).filter(|_| at == latest && kind < 5).map(|span| span.start);
    let focus = start.map_or(0..message.len(), |start| {
        (parent.focus.start - start).min(message.len())..(parent.focus.end.max(start) - start).min(message.len())
    });
    havoc.mutate_bytes(state, vocabulary, &Source { input: &message, focus: &focus, ..*parent }, |mutated, recipe| {
        mutated.clone_into(&mut all[at]);
        emit_all(&all, recipe);
    });
}

/// Changes the order around the message `at`, and leaves at least one. Returns the message that is new there.
fn rearrange(state: &mut LibaflState, vocabulary: &Vocabulary, all: &mut Messages, at: usize) -> usize {
    let count = vocabulary.inputs.len();
    let other = state.rand_mut().under(count);
    let mut others = messages(&vocabulary.inputs[other]);
    let random = state.rand_mut();
    let (place, from, cut) =
        (at + usize::from(!random.one_in(4)), random.under(others.len()), random.under(all[at].len() + 1));
    match random.under(14) {
        0..3 => all.insert(place, others.swap_remove(from)),
        // Another command, with the same arguments and ending.
        3 | 4 => {
            let verbs = if random.one_in(3) { &vocabulary.words[..] } else { vocabulary.operands.all() };
            let rest = all[at].iter().skip_while(|byte| byte.is_ascii_graphic());
            all.insert(place, random.pick(verbs).into_iter().flatten().chain(rest).copied().collect());
        }
        // Another argument for one of its lines, which may have had none.
        12 | 13 => {
            let (message, is_break) = (&mut all[at], |byte: &u8| b"\r\n".contains(byte));
            let start = message[..cut].iter().rposition(is_break).map_or(0, |end| end + 1);
            let end_of = |is_end: &dyn Fn(&u8) -> bool| {
                message[start..].iter().position(is_end).map_or(message.len(), |len| start + len)
            };
            let old = end_of(&|byte| !byte.is_ascii_graphic())..end_of(&is_break);
            message
                .splice(old, b" ".iter().chain(random.pick(vocabulary.operands.all()).into_iter().flatten()).copied());
            return at;
        }
        5 => {
            let repeated = Vec::from_iter(std::iter::repeat_n(all[at].clone(), random.size(8)));
            all.splice(place..place, repeated);
        }
        6 if all.len() > 1 => _ = all.remove(at),
        7 => {
            let moved = all.remove(at);
            all.insert(random.under(all.len() + 1), moved);
        }
        8 => _ = all.splice(place.., others.drain(from..)),
        9 if at + 1 < all.len() => {
            let next = all.remove(at + 1);
            all[at].extend(next);
        }
        // The line drops in the middle of it.
        10 => {
            all[at].truncate(cut);
            all.insert(at + 1, Vec::new());
        }
        _ => {
            let line_end = all[at][cut..].iter().position(|&byte| byte == b'\n').filter(|_| random.one_in(2));
            let rest = all[at].split_off(line_end.map_or(cut, |end| cut + end + 1));
            all.insert(at + 1, rest);
        }
    }
    place
}
