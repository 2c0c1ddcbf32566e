//! Works out where a call comes from, and asks the engine about each place that is new.

use super::call::Hooked;
use super::frames::{Frame, Rules};
use crate::abi::faults::{MAX_SITE_LOG, UNKNOWN};
use crate::sys::List;
use crate::text::Text;
use crate::{fault_log, objects};
use core::sync::atomic::Ordering::Relaxed;

const MAX_KEPT: usize = 96;
const MAX_STEPS: usize = 256;

pub struct Sites {
    rules: Rules,
    /// The return addresses of the last call.
    kept: [usize; MAX_KEPT],
    record: List<u8>,
}

pub struct Place {
    pub site: u64,
    pub context: u64,
    pub is_new: bool,
}

impl Sites {
    pub fn new() -> Self {
        Self { rules: Rules::new(), kept: [0; _], record: List::new(1 << 16) }
    }

    /// Hashes the stack into a site, and looks up its context. A recursion counts once, however deep it goes.
    #[inline]
    pub fn place_of(&mut self, call: &Hooked) -> Place {
        let mut frame = Frame {
            address: call.return_address,
            stack_pointer: call.stack_pointer(),
            frame_pointer: call.frame_pointer,
        };
        let (mut site, mut count, mut wanted) =
            (call.function() as u64 + 1, 0, fault_log::memory().depth.load(Relaxed));
        for _ in 0..MAX_STEPS {
            // SAFETY: the walk starts at the hooked call's caller, so each frame is live.
            let rule = unsafe { self.rules.at(frame.address) };
            if !self.kept[..count].contains(&frame.address) {
                self.kept[count] = frame.address;
                site = (site.rotate_left(23) ^ u64::from(rule.place)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                (count, wanted) = (count + 1, wanted.saturating_sub(u32::from(!rule.is_system())));
            }
            // SAFETY: this is the frame's own rule.
            match unsafe { rule.caller(frame) } {
                Some(caller) if wanted > 0 && count < MAX_KEPT => frame = caller,
                _ => break,
            }
        }
        let site = site | 1;
        match fault_log::memory().find_site(site) {
            Some((free, [0, _])) => {
                if self.log(site, call, count) {
                    fault_log::memory().sites.set(free, [site, UNKNOWN]);
                }
                Place { site, context: UNKNOWN, is_new: true }
            }
            found => Place { site, context: found.map_or(UNKNOWN, |(_, [_, context])| context), is_new: false },
        }
    }

    /// Writes a new site and its frames for the engine. Returns whether there was room.
    #[cold]
    fn log(&mut self, site: u64, call: &Hooked, count: usize) -> bool {
        let record = &mut self.record;
        record.clear();
        let mut add = |field: &Text| field.bytes().iter().chain(&[0]).for_each(|&byte| _ = record.push(byte));
        add(Text::of(&[b"#"]).number(site as usize, 16).push(b" ").number(call.function() as usize, 16));
        for &address in &self.kept[..count] {
            // A return address is just past its call.
            // SAFETY: an object stays loaded while its code is on the stack.
            if let Some(object) = unsafe { objects::containing(address) } {
                add(Text::new().number(address - 1 - object.base, 16).push(b" ").push(object.path().to_bytes()));
            }
        }
        let log_len = &fault_log::memory().site_log_len;
        let has_room = !record.is_full() && log_len.load(Relaxed) as usize + record.len() <= MAX_SITE_LOG;
        if has_room {
            fault_log::memory().site_log.write(log_len.fetch_add(record.len() as u32, Relaxed) as usize, record);
        }
        has_room
    }
}
