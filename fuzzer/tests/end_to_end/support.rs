//! A scratch folder in which a test builds programs and runs `squall`.

use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const SQUALL: &str = env!("CARGO_BIN_EXE_squall");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Only a test that has already gone wrong waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

const PRELUDE: &str = "#define _GNU_SOURCE 1
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#define HARNESS int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
#define STARTS(text) (size >= sizeof text - 1 && memcmp(data, text, sizeof text - 1) == 0)
#define READ(stream) uint8_t data[256]; size_t size = fread(data, 1, sizeof data, stream)
static volatile int sink;
";

pub struct Project {
    folder: tempfile::TempDir,
    pub environment: Vec<(&'static str, String)>,
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Project {
    pub fn new() -> Self {
        Self { folder: tempfile::Builder::new().prefix("squall-test-").tempdir().unwrap(), environment: Vec::new() }
    }

    /// With `./target` built from a libFuzzer harness.
    pub fn harness(source: &str) -> Self {
        Self::new().with_target(source, "-fsanitize=fuzzer")
    }

    /// With `./target` built from a program that has a `main`.
    pub fn program(source: &str) -> Self {
        Self::new().with_target(source, "")
    }

    pub fn with_target(self, source: &str, flags: &str) -> Self {
        self.source("target.c", source);
        self.squall(&format!("cc -w target.c -o target {flags}")).exits(0);
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into()
    }

    /// Writes C or C++ whose first line is line 1, after the usual headers.
    pub fn source(&self, name: &str, source: &str) -> &Self {
        self.write(name, format!("{PRELUDE}#line 1\n{source}\n"))
    }

    pub fn seeds(&self, seeds: &[&str]) -> &Self {
        seeds.iter().enumerate().for_each(|(index, seed)| _ = self.write(format!("seeds/{index}"), seed));
        self
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", Path::new(SQUALL).parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.current_dir(&self.folder).env("PATH", path).env("XDG_CACHE_HOME", self.path(".cache"));
        command
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// With `squall` on the path.
    pub fn shell(&self, script: &str) -> Ran {
        self.command("bash").args(["-ec", script]).output().unwrap().into()
    }

    pub fn squall(&self, arguments: &str) -> Ran {
        self.start(arguments).wait_with_output().unwrap().into()
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.command(SQUALL).args(shlex::split(arguments).unwrap()).spawn().unwrap()
    }

    /// One worker with a fixed seed, on `seeds` if there are any. Without `--`, the target is `./target`.
    pub fn fuzz(&self, runs: u32, arguments: &str) -> Ran {
        let seeds = if self.path("seeds").exists() { "-i seeds" } else { "" };
        let target = if arguments.split(' ').any(|word| word == "--") { "" } else { "-- ./target" };
        self.squall(&format!("run -j 1 --rng-seed 1 --runs {runs} {seeds} {arguments} {target}"))
    }

    pub fn findings(&self) -> Vec<Value> {
        self.squall("findings --json").exits(0).json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn finding(&self) -> Value {
        let mut findings = self.findings();
        assert_eq!(findings.len(), 1, "{findings:#?}");
        findings.remove(0)
    }

    /// Exports a finding, and runs its script, which needs no Squall.
    pub fn reproduce(&self, id: &str) -> Ran {
        self.squall(&format!("export {id} --to report")).exits(0);
        self.shell(&format!("PATH=/usr/bin:/bin report/{id}/reproduce.sh"))
    }

    /// In order.
    pub fn titles(&self) -> Vec<String> {
        let mut titles: Vec<_> = self.findings().iter().map(|finding| text(&finding["title"]).to_string()).collect();
        titles.sort();
        titles
    }

    /// Of the first target.
    pub fn status(&self) -> Value {
        self.squall("status --json").exits(0).json()["targets"][0].take()
    }

    /// The contents of the files in `folder`, in order.
    pub fn files(&self, folder: &str) -> Vec<Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
        files.sort();
        files
    }

    pub fn corpus(&self) -> Vec<Vec<u8>> {
        self.files("squall-out/target/corpus")
    }

    /// Processes that run one of the campaign's copies of a target, parents first.
    pub fn target_processes(&self) -> Vec<procfs::process::Stat> {
        let all = procfs::process::all_processes().unwrap().flatten();
        let ours =
            all.filter(|process| process.exe().is_ok_and(|program| program.starts_with(self.path("squall-out"))));
        let mut ours: Vec<_> = ours.flat_map(|process| process.stat()).collect();
        ours.sort_by_key(|process| process.starttime);
        ours
    }
}

/// Shell commands that take the system's programs that match any of the patterns off the path.
pub fn hide(patterns: &str) -> String {
    format!(
        "mkdir -p .path; cp -sfP /usr/bin/* .path; (cd .path; rm -f {patterns})
        PATH=$(dirname $(which squall)):$PWD/.path:$(dirname $(which cargo))"
    )
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub fn input_of(finding: &Value) -> Vec<u8> {
    fs::read(text(&finding["input"])).unwrap()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn send(pid: impl TryInto<i32>, signal: nix::sys::signal::Signal) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.try_into().ok().unwrap()), signal);
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}
