//! Inputs that are more than a file: arguments, variables and keys. And inputs from a grammar.

use crate::support::*;

const OPTIONS: &str = r#"int main(int count, char **words) {
    char *level = getenv("LEVEL"), *name = 0;
    for (int option; (option = getopt(count, words, "vn:")) != -1;) if (option == 'n') name = optarg;
    if (optind == count || strcmp(words[count - 1], "last")) return 2;
    READ(stdin);
    if (name && !strcmp(name, "a b") && level && !strcmp(level, "high") && STARTS("go")) abort();
}"#;

#[test]
fn arguments_and_variables_are_searched_shown_and_exported() {
    let mut project = Project::program(OPTIONS);
    project.environment.push(("LEVEL", "high".into()));
    project.seeds(&["-v -n 'x x'\nlow\ntext"]);
    project.fuzz(100_000, "--env LEVEL --until-finding -- ./target @@@ last").exits(1);
    assert_eq!(project.status()["mode"], "rewind");
    let finding = project.finding();
    let id = text(&finding["id"]);
    project.squall(&format!("show {id}")).says("LEVEL=high target ").says("a b' last\n  and 2 bytes to read");
    project.reproduce(id).says("AddressSanitizer: ABRT");
    project.shell("cc -w -g target.c -o plain").exits(0);
    project.squall("replay -- ./plain").exits(1).says("abort in main");
    project.squall(&format!("replay {id} --gdb")).says("SIGABRT");
    project.fuzz(1, "-- ./target @@@ last").exits(2).says("--env LEVEL and the arguments `@@@ last`");
    // The user's own value is not the target's.
    project.write("unset", "-n 'a b'").squall("replay unset -- ./target @@@ last").exits(0);
}

#[test]
fn keys_find_the_bug_in_a_curses_program() {
    let project = Project::new();
    project.squall(&format!("cc {ROOT}/targets/interactive/notes.c -lncurses -o target")).exits(0);
    // One key is missing.
    project.seeds(&["aone\ratwo\r\x1bOBm\x1b[3~\x1bOA"]);
    project.fuzz(20_000, "--terminal --until-finding").exits(1);
    let finding = project.finding();
    assert_eq!(finding["title"], "heap-use-after-free in show_mark");
    let id = text(&finding["id"]);
    project.squall(&format!("show {id}")).says("and the keys ").says("\\x1bOQ");
    project.reproduce(id).says("heap-use-after-free");
    project.squall(&format!("replay {id} --gdb")).says("show_mark");
}

#[test]
fn a_program_on_a_terminal_hangs_only_if_it_stops_taking_keys() {
    let source = r#"#include <termios.h>
    static void spin(void) { for (;;) sink++; }
    int main(int count, char **words) {
        int tty = open("/dev/tty", O_RDWR | (count > 1 ? O_NONBLOCK : 0));
        struct termios mode;
        if (!isatty(0) || !isatty(2) || tcgetattr(tty, &mode) || !(mode.c_lflag & ICANON)) *(volatile int *)0 = 0;
        cfmakeraw(&mode), tcsetattr(tty, TCSAFLUSH, &mode);
        for (char key;;) if (read(tty, &key, 1) == 1) {
            if (key == 'S') spin();
            if (key == 3) abort();
            for (int line = 0; key == 'P' && line < 20000; line++) puts("more than the screen holds");
        }
    }"#;
    for (arguments, compiler) in [("", "squall cc"), ("polls", "squall cc"), ("", "cc -g")] {
        let project = Project::new();
        project.source("target.c", source).shell(&format!("{compiler} -w target.c -o target")).exits(0);
        project.seeds(&["", "quiet\rlines\n"]).fuzz(0, &format!("--terminal -- ./target {arguments}")).exits(0);
        project.write("long", "\n".repeat(100_000)).squall("replay long --timeout 200ms").exits(0);
        project.write("spins", "a\rS").write("interrupts", "P\r\x03");
        project.squall("replay spins interrupts --timeout 500ms").exits(1).says("hang in spin").says("abort in main");
    }
    Project::harness("HARNESS { return 0; }").fuzz(1, "--terminal").exits(2).says("is a harness");
}

#[test]
fn a_grammar_reaches_what_bytes_do_not() {
    // The program holds only a hash of the string, so no token, counter or comparison tells how near an input is.
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let wanted = b"{open(open(squall))}".iter().fold(1, mix);
    let source = format!(
        "HARNESS {{
        uint64_t hash = 1;
        for (size_t at = 0; at < size; at++) hash = __builtin_rotateleft64((hash ^ data[at]) * 0x9e3779b97f4a7c15u, 29);
        return *(volatile int *)((uintptr_t)&sink * !!(hash - {wanted}u)) * 0; }}"
    );
    let project = Project::new().with_target(&source, "-O2 -fsanitize=fuzzer");
    let rules = r#"[["Start", "\\{{Call}\\}"], ["Call", "open({Call})"], ["Call", "shut({Call})"], ["Call", "squall"], ["Call", "calm"]]"#;
    project.write("grammar", format!("\u{feff}{rules}\r\n"));
    project.fuzz(5_000, "").exits(0);
    project.fuzz(0, "--grammar grammar").exits(0);
    project.fuzz(5_000, "--until-finding").exits(1);
    assert_eq!(input_of(&project.finding()), b"{open(open(squall))}");
    project.fuzz(1000, &format!("--fail-on none --grammar {ROOT}/corpus/grammars/json.json")).exits(0);
    for (rules, complaint) in [
        (r#"[["A", "{B}"]]"#, "rule 1 uses {B}, which has no rule"),
        (r#"[["A", "x{A}"]]"#, "A never comes to an end"),
        (r#"[["A", "x"], ["A", "{}"]]"#, "rule 2 has a brace"),
        ("{}", "pairs"),
    ] {
        project.write("grammar", rules).fuzz(1, "--grammar grammar").exits(2).says(complaint);
    }
}
