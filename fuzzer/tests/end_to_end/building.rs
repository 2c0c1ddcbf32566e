//! The compilers, under real build systems.

use crate::support::*;

/// A static library, a shared one and a program, with a bug in each that only the twin sees.
fn sources() -> Project {
    let project = Project::new();
    let part = |name| {
        format!(
            r#"int {name}(const uint8_t *data, size_t size) {{ char *block = (char *)calloc(1, 1); int byte = STARTS("{name}") ? ((volatile char *)block)[1] : 0; free(block); return byte; }}"#
        )
    };
    project.source("archived.c", &part("archived")).source("shared.cc", &format!("extern \"C\" {}", part("shared")));
    project.source(
        "main.c",
        &format!(
            r#"int archived(const uint8_t *, size_t), shared(const uint8_t *, size_t); __attribute__((noinline)) {}
            int main() {{ READ(stdin); sink = archived(data, size) + shared(data, size) + own(data, size); puts("parsed"); }}"#,
            part("own")
        ),
    );
    project.seeds(&["archived", "shared", "own"]);
    project
}

/// The program runs by hand, all three bugs are found, and the campaign outlives the build.
fn check(project: &Project, program: &str) {
    assert_eq!(project.shell(&format!("echo archived | {program}")).exits(0).stdout, "parsed\n");
    project.fuzz(0, &format!("-- {program}")).exits(1);
    assert_eq!(project.titles(), ["archived", "own", "shared"].map(|name| format!("heap-buffer-overflow in {name}")));
    project.shell("rm -r build").exits(0);
    project.squall("run -j 1 --runs 50").exits(1);
    project.fuzz(0, &format!("-- {program}")).exits(1).says("has gone");
    assert_eq!(project.squall("replay").exits(1).stdout.matches("still fails").count(), 3);
}

#[test]
fn autotools_and_libtool() {
    let project = sources();
    project.write("configure.ac", "AC_INIT([x], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nAC_PROG_CXX\nLT_INIT\nAC_CHECK_FUNC([no_such_function], [AC_MSG_ERROR([found])])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n");
    project.write(
        "Makefile.am",
        "noinst_LIBRARIES = libarchived.a\nlibarchived_a_SOURCES = archived.c\n\
         noinst_LTLIBRARIES = libinner.la\nlibinner_la_SOURCES = shared.cc\n\
         lib_LTLIBRARIES = libshared.la\nlibshared_la_SOURCES =\nnodist_EXTRA_libshared_la_SOURCES = none.cc\nlibshared_la_LIBADD = libinner.la\n\
         bin_PROGRAMS = target\ntarget_SOURCES = main.c\ntarget_LDADD = libarchived.a libshared.la\n",
    );
    project
        .shell("autoreconf -i; mkdir build; cd build; ../configure CC='squall cc' CXX='squall c++'; make -j4")
        .exits(0);
    assert!(project.read("build/target").contains("temporary wrapper script"));
    check(&project, "build/target");
}

#[test]
fn cmake_under_squall_build() {
    let project = sources();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(x C CXX)\nadd_library(archived STATIC archived.c)\nadd_library(shared SHARED shared.cc)\n\
         target_precompile_headers(shared PRIVATE <vector>)\nadd_executable(target main.c)\ntarget_link_libraries(target archived shared)\n",
    );
    project
        .squall("build -- cmake -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_USE_RESPONSE_FILE_FOR_OBJECTS=1")
        .exits(0)
        .never_says("Ready");
    project.squall("build -- cmake --build build -j4").exits(0).says("squall run -- ./build/target @@");
    check(&project, "build/target");
}

#[test]
fn meson_under_squall_build() {
    let project = sources();
    project.write(
        "meson.build",
        "project('x', 'c', 'cpp')\nlibraries = [static_library('archived', 'archived.c'), shared_library('shared', 'shared.cc')]\n\
         executable('target', 'main.c', link_with: libraries)\n",
    );
    project.squall("build -- meson setup build --buildtype release").exits(0).never_says("Ready");
    project.squall("build -- ninja -C build").exits(0).says("squall run -- ./build/target @@");
    check(&project, "build/target");
}

#[test]
fn gcc_builds_programs_libraries_and_harnesses() {
    let mut project = sources();
    project.environment.push(("SQUALL_CC", "gcc".into()));
    let build = "mkdir build; cd build; cc -O2 -c ../archived.c; ar rcs libarchived.a archived.o; c++ -O2 -shared -fPIC ../shared.cc -o libshared.so
        cc -O2 ../main.c -L. -larchived -lshared -Wl,-rpath,$PWD -o target; readelf -p .comment target | grep -c clang || true";
    project.write("build.sh", build).squall("build -- bash -e build.sh").exits(0).says("0\n");
    check(&project, "build/target");
    let source = r#"static void get(void) { volatile char *block = malloc(1); *block = 1; free((void *)block); }
        HARNESS { if (size > 11 && *(uint32_t *)data == 0x12345678 && !memcmp(data + 4, "tempest", 7)) sink = 1 << data[11], get(); return 0; }"#;
    let project = project.with_target(source, "-O1 -fsanitize=fuzzer");
    project.shell("rm -r squall-out").exits(0);
    project.fuzz(100_000, "--faults memory").exits(1);
    let calls = project.shell("objdump -d target | grep -cE '(call|jmp) .*<__sanitizer_cov_trace_pc>'").stdout;
    assert_eq!(project.status()["total_edges"].to_string(), calls.trim());
    assert!(project.titles().contains(&"null-dereference in get".into()), "{:?}", project.titles());
    assert!(
        project.findings().iter().any(|finding| finding["title"] == "invalid-shift-exponent in LLVMFuzzerTestOneInput")
    );
}

#[test]
fn plain_make_that_names_gcc_and_strips() {
    let project = sources();
    project.write(
        "build/Makefile",
        "CC = gcc\nCFLAGS = -O2 -flto -g0 -fPIC -MD -ffunction-sections -Wall -Werror\nVPATH = ..\n\
         target: main.o libarchived.a libshared.so\n\techo 'main.o -L. \"-larchived\"' >arguments\n\
         \t$(CC) -s -flto @arguments -lshared -Wl,--gc-sections,--disable-new-dtags,-rpath,$(CURDIR) -o $@\n\
         libarchived.a: archived.o\n\tar rcs $@ $^\n\
         libshared.so: shared.cc\n\tg++ $(CFLAGS) -shared -Wl,--no-undefined $< -o $@\n",
    );
    project.squall("build -- make -C build -j4").exits(0);
    assert!(project.read("build/main.d").starts_with("main.o: ../main.c"));
    assert!(project.read("build/libshared.d").starts_with("libshared.so: ../shared.cc"));
    check(&project, "build/target");
}

#[test]
fn other_ways_to_link() {
    for link in [
        "squall cc -static main.o archived.o shared.o",
        "squall cc -no-pie -fuse-ld=gold main.o archived.o shared.o",
        "squall cc -fuse-ld=lld -Wl,--gc-sections main.o archived.o shared.o",
        "squall cc -r archived.o shared.o -o both.o; squall cc main.o both.o",
        "ar rcsT libthin.a archived.o shared.o; ar rcs libmain.a main.o; squall cc libmain.a -L. -Wl,--whole-archive -lthin -Wl,--no-whole-archive",
        "squall cc -x c - archived.o shared.o -x none 2>/dev/null </dev/null || squall cc -x c - -x none archived.o shared.o <../main.c",
    ] {
        let project = sources();
        project
            .shell(&format!(
                "mkdir build; cd build; squall cc -c ../main.c ../archived.c ../shared.cc; {link} -o target"
            ))
            .exits(0);
        check(&project, "build/target");
    }
}

#[test]
fn an_instrumented_library_loads_into_an_ordinary_program() {
    let project = sources();
    let script = "squall cc -shared -fPIC archived.c shared.cc -o libboth.so; gcc main.c ./libboth.so -o plain; echo x | ./plain";
    project.shell(script).exits(0).says("parsed");
}

#[test]
fn errors_and_queries_are_clangs() {
    let project = Project::new();
    project.write("bad.c", "int x = ;").write("warns.c", "int f(void) {}").write("nothing.c", "int x;");
    project.squall("cc -c bad.c").exits(1).says("expected expression");
    assert_eq!(project.squall("cc -c warns.c").exits(0).stderr.matches("warning:").count(), 1);
    project.squall("cc nothing.c").exits(1).says("main");
    project.squall("cc -fsanitize=fuzzer nothing.c").exits(1).says("LLVMFuzzerTestOneInput");
    project.squall("cc --version").exits(0).says("clang version");
    project.squall("cc -E nothing.c").exits(0).says("int x;");
    project.squall("cc -c nothing.c -o /dev/null").exits(0);
    project
        .shell(&format!("ln -s {SQUALL} squall-c++; ./squall-c++ -x c++ -E -dM /dev/null"))
        .exits(0)
        .says("__cplusplus");
    assert!(!project.path("bad.o").exists() && !project.path("a.out").exists());
}

#[test]
fn a_twin_that_fails_to_build_is_an_error() {
    let project = Project::new();
    project.write("odd.c", "#if __has_feature(address_sanitizer)\n#error not with ASan\n#endif\n");
    project.squall("cc -c odd.c").exits(1).says("twin of odd.o failed to build").says("not with ASan");
    assert!(!project.path("odd.o").exists());
    project.squall("cc -c odd.c -fno-sanitize=all").exits(0);
}

#[test]
fn the_build_chooses_the_sanitizers() {
    let source = r#"static int shared; void *race(void *unused) { shared++; return 0; }
        HARNESS { int *block = malloc(4); pthread_t a, b;
            if (STARTS("over")) sink = block[1];
            if (STARTS("skew")) sink = *(short *)(data + 1);
            if (STARTS("unset") && *block) sink = 1;
            if (STARTS("race")) { pthread_create(&a, 0, race, 0); pthread_create(&b, 0, race, 0); pthread_join(a, 0); pthread_join(b, 0); }
            free(block); return 0; }"#;
    for (flag, seed, titles) in [
        ("-fno-sanitize=all", "over", &[][..]),
        ("-fsanitize=alignment", "skew", &["misaligned-pointer-use in LLVMFuzzerTestOneInput"]),
        ("-fsanitize=memory", "unset", &["use-of-uninitialized-value in LLVMFuzzerTestOneInput"]),
        ("-fsanitize=thread", "race", &["data-race in race"]),
    ] {
        let project = Project::new().with_target(source, &format!("{flag} -fsanitize=fuzzer"));
        project.seeds(&[seed, "fine"]).fuzz(0, "--fail-on undefined").exits(titles.len() as i32);
        assert_eq!(project.titles(), titles, "{flag}");
    }
}

#[test]
fn doctor_names_the_fix() {
    let mut project = Project::new();
    project.squall("doctor").exits(0).says("caught a planted overflow").never_says("MISSING");
    project.environment.push(("SQUALL_CLANG", "no-such-clang".into()));
    project.squall("doctor").exits(2).says("MISSING").says("fix: sudo apt-get install clang-19");
}

#[test]
fn the_builds_own_library_is_used_and_not_the_systems() {
    let project = Project::new();
    project.source("math.c", "double cbrt(double value) { abort(); }");
    project.source("target.c", "double cbrt(double); int main() { READ(stdin); sink = cbrt(size); }");
    let script = "mkdir own; squall cc -shared -fPIC math.c -Wl,-soname,libanl.so.1 -o own/libanl.so.1
        ln -s libanl.so.1 own/libanl.so; squall cc -fno-builtin target.c -L own -lanl -lm -o target; ./target </dev/null";
    project.shell(script).exits(0);
    project.fuzz(10, "").exits(1).says("abort in cbrt");
    // Without it the finding would seem to be fixed.
    project.shell("rm -r own").exits(0);
    project.fuzz(10, "").exits(2).says("has an instrumented libanl.so.1");
    assert_eq!(project.finding()["state"], "open");
}
