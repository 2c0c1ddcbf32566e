//! The runtime's own frames stay out of findings.

use crate::support::*;

/// The crash is inside the runtime, in a function whose name does not say so.
#[test]
fn a_crash_inside_the_runtime_is_placed_at_its_caller() {
    let source = "size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);
        __attribute__((noinline)) void culprit(void) { sink = LLVMFuzzerMutate((uint8_t *)8, 4, 4); }
        HARNESS { if (STARTS(\"x\")) culprit(); return 0; }";
    let stripped = "-fno-sanitize=all -s -rdynamic";
    for (flags, variant) in [("", "twin"), (stripped, "fast"), (&format!("{stripped} -fuse-ld=gold"), "fast")] {
        let project = Project::new().with_target(source, &format!("-fsanitize=fuzzer {flags}"));
        project.seeds(&["a", "x"]).fuzz(2, "").exits(1);
        let finding = project.finding();
        let functions: Vec<_> = finding["frames"].as_array().unwrap().iter().map(|frame| &frame["function"]).collect();
        assert_eq!(functions, ["culprit", "LLVMFuzzerTestOneInput"], "{flags}");
        assert_eq!(finding["variant"], variant);
    }
}
