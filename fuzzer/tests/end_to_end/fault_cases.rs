//! A fault plan as part of a case: searched for, limited, saved, minimised, replayed and exported.

use crate::support::*;

const TABLE: &str = r#"struct table { int *slots; size_t count; };
__attribute__((noinline)) static void grow_table(struct table *table) {
    table->slots = realloc(table->slots, (table->count + 1) * sizeof(int));
}
__attribute__((noinline)) static void insert(struct table *table, int value) {
    grow_table(table);
    table->slots[table->count++] = value;
}
HARNESS { struct table table = {0}; char *copy = memcpy(malloc(size + 1), data, size);
    for (size_t at = 0; at < size; at++) if (copy[at] == '+') insert(&table, 1);
    free(table.slots), free(copy); return 0; }"#;

fn table() -> (Project, String) {
    let project = Project::new().with_target(TABLE, "-O2 -fsanitize=fuzzer");
    project.seeds(&["a+b+c+d+e"]).fuzz(2000, "--faults memory").exits(1).says("fault site");
    let id = text(&project.finding()["id"]).into();
    (project, id)
}

#[test]
fn a_finding_is_told_minimised_replayed_debugged_and_exported() {
    let (project, id) = table();
    let finding = project.finding();
    assert_eq!(input_of(&finding), b"+");
    assert_eq!(
        (text(&finding["faults"][0]["result"]), text(&finding["faults"][0]["frames"][0]["function"])),
        ("ENOMEM", "grow_table")
    );
    assert_eq!(finding["reproduction"], serde_json::json!({"tries": 10, "failures": 10}));
    project
        .squall(&format!("show {id}"))
        .says("`realloc` failed in `grow_table` at target.c:3; then `insert` wrote through null at target.c:7");
    project.squall("status").says("1 of 1 fault site tried");
    project.squall("replay").exits(1).says("same, it still fails");
    project.squall(&format!("minimize {id}")).exits(0);
    project
        .shell(&format!("echo 'print table->slots' | squall replay {id} --gdb"))
        .exits(0)
        .says("SIGSEGV")
        .says("(int *) 0x0");
    project.reproduce(&id).exits(1).says("SEGV");
    project.shell(&format!("NO_FAULTS=1 report/{id}/reproduce.sh")).exits(0);
}

#[test]
fn a_plan_follows_an_edit_and_is_never_called_fixed_unless_it_fired() {
    let (project, id) = table();
    let rebuild = |source: String| {
        _ = project.source("target.c", &source).squall("cc -w -O1 -fsanitize=fuzzer target.c -o target").exits(0)
    };
    let moved = TABLE.replace("    table->slots = realloc", "    sink++;\n\n    table->slots = realloc");
    rebuild(moved.clone());
    project.squall("replay -- ./target").exits(1).says("same");
    rebuild(TABLE.replace("grow_table", "enlarge"));
    project.squall("replay -- ./target").exits(0).says("not tested");
    project.fuzz(100, "").exits(1).says(&format!("{id} is not tested"));
    rebuild(
        moved
            .replace("table->slots = realloc(table->slots,", "int *more = realloc(table->slots,")
            .replace("sizeof(int));", "sizeof(int)); if (!more) exit(1); table->slots = more;"),
    );
    project.squall("replay -- ./target").exits(0).says("fixed");
    project.fuzz(100, "").exits(0).says("Fixed");
}

#[test]
fn a_preloaded_shim_shows_a_disk_fault_in_an_ordinary_build() {
    let project = Project::program(
        r#"int main() { FILE *out = fopen("out", "w"); if (!out) return 1; fputs("x", out); assert(fclose(out) == 0); }"#,
    );
    project.fuzz(200, "--faults disk --faults-skip path:nothing").exits(1);
    let id = text(&project.finding()["id"]).to_string();
    project.reproduce(&id).exits(1).says("Assertion");
    project
        .shell(&format!("gcc target.c -o plain; ./plain; report/{id}/reproduce.sh ./plain"))
        .exits(134)
        .says("Assertion");
}

#[test]
fn the_search_finds_bugs_that_need_an_input_and_a_fault_or_two_faults() {
    let project = Project::harness(
        r#"static void deep(const uint8_t *data, size_t size) {
            char *block = malloc(16);
            if (!block && STARTS("only on the error path")) *block = 1;
            free(block);
        }
        static void twice(void) {
            char *block = malloc(1000);
            if (!block) { char *spare = calloc(1, 1); block = malloc(10); *block = 1; free(spare); }
            free(block);
        }
        HARNESS { deep(data, size); twice(); return 0; }"#,
    );
    project.fuzz(30_000, "--faults memory").exits(1);
    assert_eq!(project.titles(), ["null-dereference in deep", "null-dereference in twice"]);
    for finding in project.findings() {
        let faults = finding["faults"].as_array().unwrap();
        let needs = if finding["title"] == "null-dereference in deep" { (1, 22) } else { (2, 0) };
        assert_eq!((faults.len(), input_of(&finding).len()), needs);
        assert!(faults.iter().all(|fault| fault["call"] == "malloc" && fault["lasting"] == false), "{finding:#}");
    }
}

#[test]
fn cases_with_faults_are_saved_apart_resumed_and_repeatable() {
    let source = r#"static void parse(const uint8_t *data, size_t size) {
            void *block = malloc(16);
            if (!block && STARTS("first")) if (size > 11 && !memcmp(data + 5, "second", 6)) sink++;
            free(block);
        }
        HARNESS { parse(data, size); return 0; }"#;
    let projects = [source; 2].map(Project::harness);
    projects.iter().for_each(|project| _ = project.fuzz(30_000, "--faults memory").exits(0));
    let [project, other] = &projects;
    let saved = project.files("squall-out/target/faults");
    assert!(saved.iter().any(|input| input.starts_with(b"firstsecond")));
    assert!(!project.corpus().iter().any(|input| input.starts_with(b"firstsecond")));
    assert_eq!((saved, project.corpus()), (other.files("squall-out/target/faults"), other.corpus()));
    // After a rebuild the edges are counted anew, and no runs are left to find them again.
    let (edges, log) = (project.status()["edges"].take(), project.read("squall-out/target/faults.log"));
    project
        .source("target.c", &format!("int unused;\n{source}"))
        .squall("cc -w -fsanitize=fuzzer target.c -o target")
        .exits(0);
    project.fuzz(0, "--faults memory").exits(0);
    assert_eq!((project.status()["edges"].take(), project.read("squall-out/target/faults.log")), (edges, log));
    project.squall("run -j 1 --runs 100").exits(0).says("fault site");
    project.fuzz(100, "").exits(0).never_says("fault site");
}

#[test]
fn faults_can_be_limited_to_or_kept_from_a_function_a_file_or_a_path() {
    let project = Project::new();
    project.source("other.c", "void *get(void) { return malloc(1); }\nvoid other(void) { *(char *)get() = 1; }");
    let source = r#"void *get(void), other(void);
        static void own(void) { *(char *)get() = 1; }
        static void save(void) { if (creat("a.log", 0600) < 0) *(volatile int *)0 = 1; }
        static void load(char *name) { if (open(name, O_RDONLY) < 0) *(volatile int *)0 = 1; }
        int main(int count, char **words) { own(), other(), save(), load(words[1]); }"#;
    let project = project.with_target(source, "other.c");
    for (options, expected) in [
        ("all", "load other own save"),
        ("memory --faults-only own", "own"),
        ("memory --faults-skip 'function:ow*'", "other"),
        ("all --faults-skip file:other.c", "load save"),
        ("all --faults-only creat", "save"),
        ("disk --faults-only 'path:*.log'", "save"),
        ("DISK --faults-only path:@@", "load"),
        ("disk --faults-skip path:a.log", "load"),
    ] {
        project.shell("rm -rf squall-out");
        project.fuzz(200, &format!("--faults {options} -- ./target @@")).exits(1);
        assert_eq!(project.titles().join(" ").replace("null-dereference in ", ""), expected, "{options}");
    }
    project.fuzz(50, "-C other --faults all --faults-only typo -- ./target @@").exits(0).says("no call was reached");
    project.fuzz(1, "--faults power").exits(2).says("memory, disk, network");
    project.fuzz(1, "--faults-only own").exits(2).says("add --faults");
    project.fuzz(1, "--faults all --faults-only line:3").exits(2).says("function:NAME");
}

#[test]
fn a_harnesss_own_calls_are_left_alone_unless_it_is_named() {
    let project = Project::new();
    project.source("library.c", "void parse(void *(*get)(size_t)) { free(get(1)); }");
    let source = "void parse(void *(*)(size_t));
        int LLVMFuzzerInitialize() { *(char *)malloc(1) = 1; return 0; }
        static void copy(void) { free(memset(malloc(9), 0, 9)); }
        static void *get(size_t size) { void *block = malloc(size); return block; }
        HARNESS { copy(); parse(get); return 0; }";
    let project = project.with_target(source, "library.c -fsanitize=fuzzer");
    project.fuzz(500, "--faults memory").exits(0).says("1 of 1 fault site tried");
    project.fuzz(500, "--faults memory --faults-only copy").exits(1).says("null-dereference in copy");
}

#[test]
fn a_budget_fails_what_goes_over_it() {
    let source = r#"int main() { for (int times = 0; times < 9; times++) free(memset(malloc(60000), 1, 1));
        char *first = malloc(60000), *second = malloc(60000); *first = 1;
        *second = 1;
        int out = creat("out", 0600); assert(write(out, first, 3000) == 3000);
        assert(write(out, first, 3000) == 3000); }"#;
    for (budgets, line) in [
        ("--memory-budget 100K", Some(3)),
        ("--disk-budget 4K", Some(5)),
        ("--memory-budget 200K --disk-budget 8K", None),
    ] {
        let project = Project::program(source);
        project.fuzz(200, budgets).exits(line.is_some().into());
        assert_eq!(
            Vec::from_iter(project.findings().iter().map(|finding| number(&finding["frames"][0]["line"]) as u32)),
            Vec::from_iter(line)
        );
    }
}
