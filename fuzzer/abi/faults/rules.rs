//! Which results a real system could give a call, and which calls a fault goes on to affect.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Call {
    Allocate,
    Open,
    Read,
    Write,
    /// `fallocate` or `ftruncate`.
    Resize,
    Sync,
    Close,
    Rename,
    Connect,
    Accept,
    LookUp,
    Send,
    Receive,
    SendDatagram,
    ReceiveDatagram,
    Spawn,
}

const CALLS: usize = Call::Spawn as usize + 1;

macro_rules! effects {
    ($($(#[$doc:meta])* $effect:ident $name:literal $error:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum Effect {
            $($(#[$doc])* $effect,)*
        }

        impl Effect {
            pub const ALL: &[Self] = &[$(Self::$effect,)*];

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            /// The value for `errno`, or 0.
            pub fn error(self) -> i32 {
                [$($error,)*][self as usize]
            }
        }
    };
}

effects! {
    NoMemory "ENOMEM" 12,
    /// From here on, only what is freed can be allocated. Each refusal is recorded as [`Effect::NoMemory`].
    MemoryLimit "memory-limit" 12,
    NoSpace "ENOSPC" 28,
    Io "EIO" 5,
    Quota "EDQUOT" 122,
    Denied "EACCES" 13,
    ReadOnly "EROFS" 30,
    TooManyFiles "EMFILE" 24,
    /// Only some of the bytes get through. If the fault lasts and the call is a write to a file, the disk is then full.
    Short "short" 0,
    Refused "ECONNREFUSED" 111,
    TimedOut "ETIMEDOUT" 110,
    Unreachable "ENETUNREACH" 101,
    Aborted "ECONNABORTED" 103,
    TryAgain "EAI_AGAIN" 0,
    Reset "ECONNRESET" 104,
    BrokenPipe "EPIPE" 32,
    End "early-end" 0,
    Stall "stall" 0,
    Delay "delay" 0,
    /// Every transfer on this connection is short and slow.
    Trickle "low-bandwidth" 0,
    Drop "drop" 0,
    Duplicate "duplicate" 0,
    Reorder "reorder" 0,
    NoProcess "EAGAIN" 11,
}

impl Effect {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|effect| effect.name() == name)
    }

    pub fn numbered(number: u16) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    pub const fn bit(self) -> u32 {
        1 << self as u32
    }

    /// The effects whose bits are set.
    pub fn each(bits: u32) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |effect| bits & effect.bit() != 0)
    }

    /// Whether the effect can happen either once or repeatedly. A full disk and a dead connection are not listed,
    /// because they always persist.
    pub fn may_last(self) -> bool {
        use Effect::*;
        matches!(self, NoMemory | Io | TooManyFiles | Short | Refused | TryAgain | NoProcess)
    }
}

/// What the rules need to know about one call.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub call: Call,
    /// How many bytes the call asks for. It is 0 for `open`, and 1 for `mkdir`, which marks a call that needs no
    /// descriptor.
    pub len: usize,
    /// The call creates or extends a file, or the file has data that is not on the disk yet.
    pub needs_space: bool,
    /// The call opens a file for writing.
    pub writes: bool,
    /// The caller has been promised either all of its bytes, or an event when more arrive.
    pub must_be_whole: bool,
    pub can_peek: bool,
}

impl Facts {
    pub fn of(call: Call, len: usize) -> Self {
        Self { call, len, needs_space: call == Call::Write, writes: false, must_be_whole: false, can_peek: false }
    }

    /// A bit for each effect that the call could have.
    pub fn allowed(&self) -> u32 {
        use Effect::*;
        let when = |condition: bool, effects: &[Effect]| {
            effects.iter().filter(|_| condition).fold(0, |bits, effect| bits | effect.bit())
        };
        let always = |effects: &[Effect]| when(true, effects);
        let stream = || {
            always(&[Reset, Delay])
                | when(!self.must_be_whole, &[Stall])
                | when(!self.must_be_whole && self.len > 1, &[Short, Trickle])
        };
        match self.call {
            Call::Allocate | Call::Read | Call::Write | Call::Send | Call::Receive if self.len == 0 => 0,
            Call::Allocate => NoMemory.bit() | MemoryLimit.bit(),
            Call::Open => {
                always(&[Denied, Io])
                    | when(self.len == 0, &[TooManyFiles])
                    | when(self.writes, &[ReadOnly])
                    | when(self.needs_space, &[NoSpace, Quota])
            }
            Call::Read => Io.bit(),
            Call::Write => always(&[NoSpace, Quota, Io]) | when(self.len > 1, &[Short]),
            Call::Resize => Io.bit() | when(self.needs_space, &[NoSpace, Quota]),
            Call::Sync => Io.bit() | when(self.needs_space, &[NoSpace]),
            Call::Close => when(self.needs_space, &[Io, NoSpace]),
            Call::Rename => always(&[Io, NoSpace]),
            Call::Connect => always(&[Refused, TimedOut, Unreachable]),
            Call::Accept => always(&[Aborted, TooManyFiles]),
            Call::LookUp => TryAgain.bit(),
            Call::Send => stream() | BrokenPipe.bit(),
            Call::Receive => stream() | End.bit(),
            Call::SendDatagram => always(&[Drop, Duplicate, Delay]),
            Call::ReceiveDatagram => always(&[Drop, Delay]) | when(self.can_peek, &[Duplicate, Reorder]),
            Call::Spawn => NoProcess.bit(),
        }
    }

    /// How many bytes a short transfer moves: some, and not all.
    pub fn short(&self, amount: u32) -> usize {
        (amount as usize).clamp(1, self.len.max(2) - 1)
    }
}

/// The lasting effects of the faults that have fired in this run.
#[derive(Clone, Copy, Default)]
pub struct World {
    full: Option<Effect>,
    repeating: [Option<(Effect, u32)>; CALLS],
    is_troubled: bool,
}

impl World {
    /// Records a fault that has fired.
    pub fn note(&mut self, call: Call, effect: Effect, amount: u32, lasts: bool) {
        match effect {
            Effect::NoSpace | Effect::Quota => self.full = Some(effect),
            Effect::Short if lasts && call == Call::Write => self.full = Some(Effect::NoSpace),
            // A failure of `accept` never lasts, because a server is right to try again at once.
            _ if lasts && effect.may_last() && call != Call::Accept => {
                self.repeating[call as usize] = Some((effect, amount))
            }
            _ => return,
        }
        self.is_troubled = true;
    }

    pub fn is_troubled(&self) -> bool {
        self.is_troubled
    }

    /// What a full disk does to this call.
    pub fn lack_of_space(&self, facts: &Facts) -> Option<Effect> {
        let takes_space = facts.needs_space && matches!(facts.call, Call::Open | Call::Write | Call::Resize);
        self.full.filter(|effect| takes_space && facts.allowed() & effect.bit() != 0)
    }

    /// The lasting fault that applies to this call, with its amount.
    pub fn repeat(&self, facts: &Facts) -> Option<(Effect, u32)> {
        self.repeating[facts.call as usize].filter(|(effect, _)| facts.allowed() & effect.bit() != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    /// The table in the manual, by the names that users see.
    const TABLE: [(Call, &str); CALLS] = [
        (Call::Allocate, "ENOMEM memory-limit"),
        (Call::Open, "ENOSPC EDQUOT EMFILE EACCES EROFS EIO"),
        (Call::Read, "EIO"),
        (Call::Write, "ENOSPC EDQUOT EIO short"),
        (Call::Resize, "ENOSPC EDQUOT EIO"),
        (Call::Sync, "EIO ENOSPC"),
        (Call::Close, "EIO ENOSPC"),
        (Call::Rename, "EIO ENOSPC"),
        (Call::Connect, "ECONNREFUSED ETIMEDOUT ENETUNREACH"),
        (Call::Accept, "ECONNABORTED EMFILE"),
        (Call::LookUp, "EAI_AGAIN"),
        (Call::Send, "short ECONNRESET EPIPE stall delay low-bandwidth"),
        (Call::Receive, "short early-end ECONNRESET stall delay low-bandwidth"),
        (Call::SendDatagram, "drop duplicate delay"),
        (Call::ReceiveDatagram, "drop duplicate reorder delay"),
        (Call::Spawn, "EAGAIN"),
    ];

    #[test]
    fn no_plan_gives_a_result_that_the_table_forbids() {
        let (mut random, mut seen) = (StdRng::seed_from_u64(1), std::collections::BTreeSet::new());
        for _ in 0..2000 {
            let (mut world, mut is_full) = (World::default(), false);
            for _ in 0..30 {
                let (call, row) = *TABLE.choose(&mut random).unwrap();
                let mut facts = Facts::of(call, random.random_range(0..4));
                (facts.writes, facts.must_be_whole, facts.can_peek) = random.random();
                facts.needs_space |= random.random::<bool>();
                let planned = Effect::ALL.choose(&mut random).filter(|effect| facts.allowed() & effect.bit() != 0);
                let result =
                    world.lack_of_space(&facts).or(planned.copied()).or(world.repeat(&facts).map(|(effect, _)| effect));
                if is_full && call == Call::Write && facts.len > 0 {
                    assert!(matches!(result, Some(Effect::NoSpace | Effect::Quota)), "a full disk stays full");
                }
                let Some(effect) = result else { continue };
                assert!(row.split(' ').any(|name| name == effect.name()), "{effect:?} for {facts:?}");
                assert!(effect != Effect::ReadOnly || facts.writes);
                assert!(
                    !matches!(effect, Effect::NoSpace | Effect::Quota) || facts.needs_space || call == Call::Rename
                );
                assert!(effect != Effect::Short || (1..facts.len).contains(&facts.short(random.random())));
                world.note(call, effect, 1, random.random());
                is_full |= matches!(effect, Effect::NoSpace | Effect::Quota);
                seen.insert((call as u8, effect.name()));
            }
        }
        assert_eq!(seen.len(), TABLE.iter().map(|(_, row)| row.split(' ').count()).sum::<usize>());
    }
}
