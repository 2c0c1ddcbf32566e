//! A wild write in the target may land in the memory that it shares with the engine.
//!
//! `SQUALL_SCRIBBLES=100000` makes these a search.

use crate::support::*;

/// Writes bytes of the input into the header, or into another area that is in use. Those areas are the ones whose pages
/// are in memory, so this needs no knowledge of the layout.
///
/// One seed aborts once it has read its own write back from the shared memory, which proves that the writes happen.
const SCRIBBLE: &str = r#"
    static void scribble(const uint8_t *data, size_t size) {
        static unsigned long start, end, used[64], count;
        static unsigned char pages[1 << 18];
        char line[512];
        if (size < 8 || data[0] % 16) return;
        FILE *maps = count ? 0 : fopen("/proc/self/maps", "r");
        while (maps && fgets(line, sizeof line, maps))
            if (strstr(line, "memfd:squall") && strstr(line, " 00000000 ")) sscanf(line, "%lx-%lx", &start, &end);
        if (maps && !fclose(maps) && start && !mincore((void *)start, end - start, pages))
            for (size_t page = 0; page < (end - start) / 4096 && count < 64; page++)
                if (pages[page] & 1 && (page < 2 || !(pages[page - 1] & 1))) used[count++] = start + page * 4096;
        if (!count) return;
        if (data[1] % 2) memcpy((char *)start + data[2] % 40 * 4, data + 4, 4);
        else memcpy((char *)used[data[1] / 2 % count] + data[2] * (data[3] % 2 ? 1 : 16), data + 4, size < 16 ? size - 4 : 12);
        if (count > 1 && STARTS("01'xseen") && *(volatile char *)(start + 156) == 's') abort();
    }
    static void work(const uint8_t *data, size_t size) { void *volatile block = malloc(size); scribble(data, size); free(block); }"#;

fn survives(project: Project, options: &str) {
    let runs = std::env::var("SQUALL_SCRIBBLES").map_or(1500, |runs| runs.parse().unwrap());
    let ran = project.seeds(&["01234567", "0bcdefgh", "01'xseen"]).fuzz(runs, &format!("--timeout 100ms {options}"));
    ran.exits(0).never_says("panicked");
    assert_eq!(project.status()["executions"], runs);
    let titles = project.titles();
    assert!(titles.iter().any(|title| title == "abort in scribble"), "nothing was scribbled: {titles:?}");
}

#[test]
fn a_harness_cannot_harm_the_engine() {
    survives(Project::harness(&format!("{SCRIBBLE} HARNESS {{ work(data, size); return 0; }}")), "--fail-on none");
}

#[test]
fn nor_can_a_rewound_program_with_faults() {
    let project = Project::program(&format!("{SCRIBBLE} int main(void) {{ READ(stdin); work(data, size); }}"));
    survives(project, "--fail-on none --faults memory");
}
