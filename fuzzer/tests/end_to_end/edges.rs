//! Edges lead to their functions and lines. Each target here takes a branch only when it is rewound, so the note that
//! rewinding has stopped names that branch.

use crate::support::*;

/// A shared mapping from before `main` is the one kind of memory that rewinding does not put back.
const PROGRAM: &str = r#"void in_library(void), branch_in_library(int);
    static int *shared;
    __attribute__((constructor)) void map(void) { shared = mmap(0, 8, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }
    __attribute__((noinline)) static void earlier(void) { sink = 1; in_library(); }
    void unused(int number) { if (number) sink = 2; }
    int main() {
        READ(stdin);
        int again = *shared == getpid();
        *shared = getpid();
        if (!IN_LIBRARY && again) earlier();
        branch_in_library(again & IN_LIBRARY);
    }"#;
const LIBRARY: &str = "void in_library(void) { sink = 3; }
    void branch_in_library(int again) {
        sink = 4;
        if (again) in_library();
    }";

#[track_caller]
fn assert_first_difference(project: &Project, function: &str, file: &str, line: u32) {
    let reason = project.status()["mode_reason"].take();
    let place = format!("first in {function} at {file}:{line}");
    assert!(text(&reason).ends_with(&place), "{reason} does not end with {place}");
}

#[test]
fn an_edge_leads_to_its_line_in_a_program_or_a_library() {
    // Rust brings an lld, so none has to be installed.
    let rust = Project::new().shell("rustc --print target-libdir").exits(0).stdout;
    let lld = format!("-fuse-ld=lld -B{}/../bin/gcc-ld", rust.trim());
    for (flags, is_in_library) in [
        (&*lld, false),
        ("-O2 -fno-pic -no-pie", false),
        ("-O2 -flto -ffunction-sections -Wl,--gc-sections -fuse-ld=gold", false),
        ("", true),
    ] {
        let project = Project::new();
        project.source("library.c", LIBRARY).squall("cc -shared -fPIC library.c -o libown.so").exits(0);
        let flags = format!("{flags} -DIN_LIBRARY={} -L. -lown -Wl,-rpath,$ORIGIN", u8::from(is_in_library));
        let project = project.with_target(PROGRAM, &flags);
        project.fuzz(300, "").exits(0);
        // The functions that the branch calls have edges with lower numbers, so only the graphs can put the branch first.
        match is_in_library {
            true => assert_first_difference(&project, "branch_in_library", "library.c", 4),
            false => assert_first_difference(&project, "main", "target.c", 10),
        }
    }
}

#[test]
fn an_edge_leads_to_its_line_in_rust() {
    let project = Project::new();
    project.write("Cargo.toml", "[package]\nname = 'target'\nedition = '2024'\n").write(
        "src/main.rs",
        r#"unsafe extern "C" { fn mmap(at: usize, len: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *mut u32; }
        static mut SHARED: *mut u32 = std::ptr::null_mut();
        extern "C" fn map() { unsafe { SHARED = mmap(0, 8, 3, 0x21, -1, 0) } }
        #[used] #[unsafe(link_section = ".init_array")] static FIRST: extern "C" fn() = map;
        #[inline(never)] fn earlier() { std::hint::black_box(1); }
        fn main() {
            let _ = std::io::read_to_string(std::io::stdin());
            let (own, last) = (std::process::id(), unsafe { SHARED.replace(std::process::id()) });
            if own == last { earlier() }
        }"#,
    );
    project.squall("build --sanitizer none").exits(0);
    project.fuzz(300, "-- target/squall/target").exits(0);
    assert_first_difference(&project, "target::main", "main.rs", 9);
}

#[test]
fn the_tables_are_neither_relocated_nor_writable() {
    let project = Project::new();
    // A library may name a function that nothing defines, for as long as it does not call it.
    project.source("library.c", "void missing(void); void used(int never) { if (never) missing(); }");
    project.squall("cc -shared -fPIC library.c -o libown.so -Wl,-z,lazy").exits(0);
    // Instrumented code cannot name the tables, because the compiler declares those symbols itself. The twin has none.
    let check = r#"extern __attribute__((weak)) uintptr_t __start___sancov_pcs[], __start___sancov_cfs[];
        static void check(uintptr_t *table) {
            assert(table[0] > 0 && table[0] < 1 << 30);
            assert(read(open("/dev/zero", O_RDONLY), table, 1) == -1 && errno == EFAULT);
        }
        void check_tables(void) { check(__start___sancov_pcs); check(__start___sancov_cfs); }"#;
    project.source("check.c", check).shell("gcc -fPIC -c check.c").exits(0);
    let main = r#"void used(int), check_tables(void); int main() { check_tables(); used(0); puts("checked"); }"#;
    let project = project.with_target(main, "check.o ./libown.so -Wl,--allow-shlib-undefined");
    project.shell("./target").exits(0).says("checked");
}
