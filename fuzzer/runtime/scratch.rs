//! Puts the scratch folder back as it was when the target finished its set-up.

use crate::abi::{batch, path};
use crate::arch::{nr, syscall};
use crate::sys::{self, AT_FDCWD, File, List, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, StaticRef};
use crate::{engine, fault_log, text};
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

const MAX_KEPT: usize = 1 << 16;
/// Deeper folders are left in place: each level takes stack and a descriptor.
const MAX_DEPTH: usize = 512;

/// An entry that was there after set-up. File systems reuse inode numbers, so the name counts too.
#[derive(Clone, Copy)]
struct Kept {
    identity: u64,
    /// The entry is a folder on the scratch folder's own file system, and not a folder of the user's that is mounted
    /// there.
    look_inside: bool,
}

/// Sorted by identity.
static KEPT: StaticRef<List<Kept>> = StaticRef::new();

fn identity(name: &CStr, inode: u64) -> u64 {
    text::hash(inode, name.to_bytes())
}

/// Records a file that a run made, for the fault trace and for the hash of files, if the engine has asked for them.
fn note_file(folder: i32, name: &CStr) {
    if engine::attached().is_none() {
        return;
    }
    let is_input = name.to_bytes() == text::folder_and_name(engine::path(path::INPUT).to_bytes()).1;
    fault_log::note_file(folder, name, is_input);
    if is_input || !engine::batch_has(batch::HASH_FILES) {
        return;
    }
    let (mut hash, mut buffer) = (identity(name, 1), [0; 256]);
    if let Some(file) = File::open(folder, name, O_NOFOLLOW | O_NONBLOCK) {
        while let len @ 1.. = file.read(&mut buffer) {
            hash = text::hash(hash, &buffer[..len]);
        }
    }
    engine::header().files_hash.fetch_add(hash, Relaxed);
}

fn open_folder(parent: i32, name: &CStr) -> Option<File> {
    File::open(parent, name, O_DIRECTORY | O_NOFOLLOW).or_else(|| {
        // SAFETY: the name is a C string. The target may have made its folder unreadable.
        unsafe { syscall!(nr::FCHMODAT, parent, name.as_ptr(), 0o700) };
        File::open(parent, name, O_DIRECTORY | O_NOFOLLOW)
    })
}

/// Takes what is in the scratch folder now as the state to go back to.
pub fn remember() {
    fn walk(parent: i32, name: &CStr, device: u64, kept: &mut List<Kept>) {
        let Some(folder) = open_folder(parent, name) else { return };
        folder.each_entry(|name, inode, is_folder| {
            let look_inside = is_folder && sys::status(folder.0, name).is_some_and(|status| status.device == device);
            kept.push(Kept { identity: identity(name, inode), look_inside });
            if look_inside {
                walk(folder.0, name, device, kept);
            }
        });
    }
    restore_copies();
    let root = engine::path(path::SCRATCH);
    let kept = sys::keep(List::new(MAX_KEPT));
    walk(AT_FDCWD, root, sys::status(AT_FDCWD, root).map_or(0, |status| status.device), kept);
    kept.sort_unstable_by_key(|entry| entry.identity);
    KEPT.set(kept);
}

/// Undoes what runs have done to the scratch folder. Returns whether there was anything to undo.
pub fn tidy() -> bool {
    let removed = remove_new(AT_FDCWD, engine::path(path::SCRATCH), KEPT.get().map_or(&[], |kept| kept), 0);
    restore_copies() | removed
}

pub fn remove_all(folder: &CStr) {
    remove_new(AT_FDCWD, folder, &[], 0);
    sys::unlink(AT_FDCWD, folder, true);
}

fn remove_new(parent: i32, name: &CStr, kept: &[Kept], depth: usize) -> bool {
    let Some(folder) = open_folder(parent, name).filter(|_| depth < MAX_DEPTH) else { return false };
    let mut removed = false;
    folder.each_entry(|name, inode, is_folder| {
        match kept.binary_search_by_key(&identity(name, inode), |entry| entry.identity) {
            Ok(index) => removed |= kept[index].look_inside && remove_new(folder.0, name, kept, depth + 1),
            Err(_) => {
                if is_folder {
                    // SAFETY: the name is a C string. Nothing can be removed from a read-only folder.
                    unsafe { syscall!(nr::FCHMODAT, folder.0, name.as_ptr(), 0o700) };
                    remove_new(folder.0, name, &[], depth + 1);
                }
                note_file(folder.0, name);
                sys::unlink(folder.0, name, is_folder);
                removed = true;
            }
        }
    });
    removed
}

/// Restores the copies of the files that the arguments name, which the target may have overwritten. A copy that is
/// still dated 1970 is untouched.
fn restore_copies() -> bool {
    let mut restored = false;
    for (copy, original) in engine::paths(path::COPY).zip(engine::paths(path::ORIGINAL)) {
        if sys::status(AT_FDCWD, copy).is_some_and(|status| status.modified[0] == 0) {
            continue;
        }
        note_file(AT_FDCWD, copy);
        sys::unlink(AT_FDCWD, copy, false);
        if let (Some(from), Some(to)) = (File::open(AT_FDCWD, original, 0), File::create(copy)) {
            // SAFETY: a null offset is allowed.
            while unsafe { syscall!(nr::SENDFILE, to.0, from.0, 0, 1 << 30) } > 0 {}
            to.backdate(0);
            restored = true;
        }
    }
    restored
}
