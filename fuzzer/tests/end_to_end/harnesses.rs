//! libFuzzer's interface.

use crate::support::*;

#[test]
fn initialize_gets_the_arguments() {
    let project = Project::harness(
        r#"static int armed;
        int LLVMFuzzerInitialize(int *argc, char ***argv) { armed = *argc == 2 && !strcmp((*argv)[1], "--arm"); return 0; }
        HARNESS { if (armed) abort(); return 0; }"#,
    );
    project.fuzz(10, "").exits(0);
    project.fuzz(10, "-- ./target --arm").exits(1);
}

#[test]
fn a_custom_mutator_makes_every_input_and_gets_help_from_comparisons() {
    let project = Project::harness(
        r#"size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);
        static uint8_t sum(const uint8_t *data, size_t size) { uint8_t sum = 9; while (size--) sum += *data++; return sum; }
        size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed) {
            size = LLVMFuzzerMutate(data, size - 1, max - 1);
            data[size] = sum(data, size);
            return size + 1;
        }
        void malformed(void) { abort(); }
        void solved(void) { abort(); }
        HARNESS { if (size == 64) return 0;
            if (!size || data[size - 1] != sum(data, size - 1)) malformed();
            if (STARTS("a long key")) solved(); return 0; }"#,
    );
    project.seeds(&["\t"]).fuzz(100_000, "--until-finding --max-len 40").exits(1);
    assert_eq!(project.titles(), ["abort in solved"]);
}

#[test]
fn a_custom_crossover_is_used() {
    let project = Project::harness(
        r#"size_t LLVMFuzzerCustomCrossOver(const uint8_t *a, size_t a_size, const uint8_t *b, size_t b_size, uint8_t *out, size_t max, unsigned seed) {
            for (int at = 0; at < 50; at++) out[at] = at * at;
            return 50;
        }
        HARNESS { int wrong = size != 50; for (int at = 0; at < 50 && at < size; at++) wrong |= data[at] ^ (uint8_t)(at * at);
            if (!wrong) abort(); return 0; }"#,
    );
    project.fuzz(500, "").exits(1);
}

#[test]
fn a_crash_in_the_mutator_is_not_the_inputs_fault() {
    let project = Project::harness(
        "size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed) { if (seed % 9 == 0) abort(); return size; }
        HARNESS { return 0; }",
    );
    project.fuzz(200, "").exits(0).says("custom mutator crashed");
}

#[test]
fn cxx_with_fuzzed_data_provider() {
    let project = Project::new();
    project.source(
        "target.cc",
        r#"#include <fuzzer/FuzzedDataProvider.h>
        #include <stdexcept>
        namespace sky { struct Reader { void read(const std::string &name) { if (name == "cumulus") throw std::runtime_error("rain"); } }; }
        extern "C" HARNESS {
            FuzzedDataProvider provider(data, size);
            if (provider.ConsumeIntegral<uint32_t>() == 0x5eaf00d5) sky::Reader().read(provider.ConsumeRemainingBytesAsString());
            return 0;
        }"#,
    );
    project.squall("c++ -w -O1 -fsanitize=fuzzer target.cc -o target").exits(0);
    project.fuzz(500_000, "--until-finding").exits(1);
    assert_eq!(project.titles(), ["uncaught-exception in sky::Reader::read"]);
    assert!(text(&project.finding()["message"]).contains("rain"));
}

#[test]
fn run_by_hand_it_replays_files_on_the_twin_of_it_and_its_libraries() {
    let project = Project::new();
    project
        .source("library.c", r#"int peek(const uint8_t *data, size_t size) { return STARTS("bad") && data[size]; }"#);
    project.squall("cc -shared -fPIC library.c -o libpeek.so").exits(0);
    let source = "int peek(const uint8_t *, size_t); HARNESS { return peek(data, size); }";
    let project = project.with_target(source, "-fsanitize=fuzzer -L. -lpeek -Wl,-rpath,$ORIGIN");
    project.seeds(&["good"]).write("bad", "bad").shell("mkdir temporary").exits(0);
    project.shell("./target seeds seeds/0").exits(0);
    project.shell("TMPDIR=$PWD/temporary ./target bad").exits(1).says("heap-buffer-overflow").says("library.c:1");
    project.shell("./target <bad").exits(1);
    project.shell("./target missing").exits(2).says("cannot read missing");
    assert!(project.files("temporary").is_empty());
}
