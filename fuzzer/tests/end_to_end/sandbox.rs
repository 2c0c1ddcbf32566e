//! Both tiers of the sandbox, for this user and, when that is root, for an ordinary one too.
//!
//! Everything that these targets aim at is a file, process or listener that the test has set up.

use crate::support::*;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;

const NOBODY: u32 = 65534;

/// Calls `test` with a way to start commands as each user, and with the option for each tier.
fn in_each_sandbox(project: &Project, test: impl Fn(&dyn Fn(&str) -> Command, &str)) {
    // An ordinary user may not be able to reach the checkout.
    std::fs::copy(SQUALL, project.path("squall")).unwrap();
    let users = if nix::unistd::geteuid().is_root() { vec![None, Some(NOBODY)] } else { vec![None] };
    for user in users {
        if let Some(user) = user {
            project.shell(&format!("chown -R {user}:{user} .")).exits(0);
        }
        for tier in ["--sandbox namespaces", "--sandbox landlock"] {
            project.shell("rm -rf squall-out").exits(0);
            let as_user = |script: &str| {
                let mut command = project.command("bash");
                user.into_iter().for_each(|user| _ = command.uid(user).gid(user));
                command.args(["-ec", script]);
                command
            };
            test(&as_user, tier);
        }
    }
}

fn run(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn a_target_cannot_change_the_users_files_or_the_campaign() {
    let project = Project::program(
        r#"#include <sys/xattr.h>
        #include <utime.h>
        int main() {
            READ(stdin); chdir(getenv("HOME_OF_TEST"));
            if (access("mine/file", R_OK)) abort();
            for (const char **path = (const char *[]){"mine/file", "squall-out/squall.json", 0}; *path; path++) {
                write(open(*path, O_WRONLY), "changed", 7); open(*path, O_RDONLY | O_TRUNC); truncate(*path, 0);
                chmod(*path, 0777); fchmod(open(*path, O_RDONLY), 0777); utime(*path, &(struct utimbuf){1, 1});
                futimens(open(*path, O_RDONLY), (struct timespec[2]){{1}, {1}});
                link(*path, "/tmp/squall-test-link"); write(open("/tmp/squall-test-link", O_WRONLY), "changed", 7);
                rename(*path, "mine/moved"); unlink(*path);
            }
            creat("mine/new", 0600); mkdir("mine/folder", 0700); symlink("x", "mine/link"); chmod("mine", 0);
            write(9, "changed", 7);
        }"#,
    );
    project.write("mine/file", "precious");
    let before = project.path("mine/file").metadata().unwrap();
    in_each_sandbox(&project, |as_user, tier| {
        run(as_user(&format!("HOME_OF_TEST=$PWD ./squall run -j 1 --runs 20 {tier} -- ./target 9>>mine/file")))
            .exits(0);
        assert_eq!(project.files("mine"), [b"precious"]);
        let after = project.path("mine/file").metadata().unwrap();
        assert_eq!((after.permissions().mode(), after.mtime()), (before.permissions().mode(), before.mtime()));
        assert_eq!(project.status()["executions"], 20);
    });
    // The same target does harm once it is let out.
    project.shell("rm -r squall-out; HOME_OF_TEST=$PWD squall run -j 1 --runs 1 --no-sandbox -- ./target || true; rm -f /tmp/squall-test-link; chmod 700 mine").exits(0);
    assert!(!project.path("mine/file").exists());
}

#[test]
fn a_target_can_signal_only_its_own_processes() {
    let project = Project::program(
        r#"#include <sys/syscall.h>
        int main(int argc, char **argv) {
            READ(stdin); int other = atoi(argv[1]), status, child = fork();
            if (child == 0) for (;;) pause();
            if (kill(child, SIGTERM) || wait(&status) != child) abort();
            if (other == getpid() || other == getppid()) return 0;
            kill(other, SIGKILL); kill(-other, SIGKILL); syscall(SYS_tgkill, other, other, SIGKILL); sigqueue(other, SIGKILL, (union sigval){0});
            syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, other, 0), SIGKILL, 0, 0);
        }"#,
    );
    in_each_sandbox(&project, |as_user, tier| {
        let mut bystander = as_user("exec sleep 600").process_group(0).spawn().unwrap();
        let ran = run(as_user(&format!("./squall run -j 1 --runs 20 {tier} -- ./target {}", bystander.id())));
        let survived = bystander.try_wait().unwrap().is_none();
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        ran.exits(0);
        assert!(survived, "{tier}");
    });
}

#[test]
fn a_target_cannot_reach_the_machines_listeners() {
    let project = Project::program(
        r#"#include <netinet/in.h>
        #include <sys/un.h>
        void send_to(int socket, void *address, int size) { if (connect(socket, address, size) == 0) write(socket, "hello", 5); close(socket); }
        int main(int argc, char **argv) {
            READ(stdin); int pair[2] = {-1, -1};
            struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
            send_to(socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address);
            address.sin_port = htons(atoi(argv[2]));
            send_to(socket(AF_INET, SOCK_DGRAM, 0), &address, sizeof address);
            struct sockaddr_un path = {AF_UNIX};
            sprintf(path.sun_path, "%s/stream", getenv("HOME_OF_TEST"));
            send_to(socket(AF_UNIX, SOCK_STREAM, 0), &path, sizeof path);
            sprintf(path.sun_path, "%s/datagram", getenv("HOME_OF_TEST"));
            socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
            send_to(pair[0], &path, sizeof path);
        }"#,
    );
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (stream, datagram) =
        (UnixListener::bind(project.path("stream")).unwrap(), UnixDatagram::bind(project.path("datagram")).unwrap());
    tcp.set_nonblocking(true)
        .and(udp.set_nonblocking(true))
        .and(stream.set_nonblocking(true))
        .and(datagram.set_nonblocking(true))
        .unwrap();
    let reached = || {
        [
            tcp.accept().is_ok(),
            udp.recv(&mut [0; 9]).is_ok(),
            stream.accept().is_ok(),
            datagram.recv(&mut [0; 9]).is_ok(),
        ]
    };
    let ports = format!("{} {}", tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    in_each_sandbox(&project, |as_user, tier| {
        run(as_user(&format!("HOME_OF_TEST=$PWD ./squall run -j 1 --runs 5 {tier} -- ./target {ports}"))).exits(0);
        assert_eq!(reached(), [false; 4], "{tier}");
    });
    project.shell(&format!("HOME_OF_TEST=$PWD squall replay target.c --no-sandbox -- ./target {ports}")).exits(0);
    assert_eq!(reached(), [true; 4]);
}

#[test]
fn ordinary_programs_work_inside() {
    let project = Project::program(
        r#"void expect(int condition) { if (!condition) exit(1); }
        void holds(const char *path, const char *text) { char line[99] = ""; FILE *file = fopen(path, "r"); expect(file && fgets(line, 99, file) && !strcmp(line, text)); }
        void writes(const char *path) { FILE *file = fopen(path, "w"); expect(file && fputs("new", file) > 0 && !fclose(file)); holds(path, "new"); }
        int main(int argc, char **argv) {
            char beside[999], temporary[] = "/tmp/squall-test-XXXXXX";
            holds(argv[2], "settings"); holds(argv[3] + strlen("--rules="), "rules"); holds("data/table", "table"); holds(argv[5], "settings");
            holds(argv[6], "old"); writes(argv[6]); writes(argv[7]);
            sprintf(beside, "%s.out", argv[1]); writes(beside);
            writes("/tmp/squall-test-fixed"); writes("/var/tmp/squall-test-other"); expect(!rename("/tmp/squall-test-fixed", "/tmp/squall-test-renamed"));
            expect(mkstemp(temporary) >= 0 && tmpfile() && fopen("/dev/null", "w") && system("ls >/dev/null") == 0);
            READ(fopen(argv[1], "r"));
            if (STARTS("boom")) sink = ((volatile char *)malloc(1))[1];
        }"#,
    );
    project
        .write("settings", "settings")
        .write("etc/rules", "rules")
        .write("data/table", "table")
        .write("output", "old")
        .seeds(&["calm", "boom"]);
    in_each_sandbox(&project, |as_user, tier| {
        let arguments = "@@ settings --rules=etc/rules data data/../settings output etc/result";
        run(as_user(&format!("./squall run -j 1 --runs 0 -i seeds {tier} -- ./target {arguments}")))
            .exits(1)
            .says("heap-buffer-overflow in main");
        assert_eq!(project.read("output"), "old");
        assert!(!project.path("etc/result").exists() && !project.path("/tmp/squall-test-renamed").exists());
    });
}

#[test]
fn leaks_and_hangs_are_found_inside() {
    let project = Project::harness(
        r#"HARNESS { if (STARTS("leak")) sink = (intptr_t)malloc(9) & 1; while (STARTS("hang")) sink++; return 0; }"#,
    );
    project.seeds(&["leak", "hang"]);
    in_each_sandbox(&project, |as_user, tier| {
        run(as_user(&format!("./squall run -j 1 --runs 0 --timeout 100ms -i seeds {tier} -- ./target")))
            .exits(1)
            .says("memory-leak in")
            .says("hang in");
    });
}

#[test]
fn without_namespaces_it_falls_back_and_with_nothing_it_stops() {
    let project = Project::harness("HARNESS { return 0; }");
    // Runs a command with some system calls forbidden, as a container does.
    project.source(
        "forbid.c",
        r#"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        int main(int argc, char **argv) {
            struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(argv[1]), 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
            return execvp(argv[2], argv + 2);
        }"#,
    );
    let (unshare, landlock) = (libc::SYS_unshare, libc::SYS_landlock_create_ruleset);
    project
        .shell(&format!("gcc forbid.c -o forbid; ./forbid {unshare} squall run --runs 9 -- ./target"))
        .exits(0)
        .says("sandbox: landlock");
    let without_either = format!("./forbid {unshare} ./forbid {landlock} squall run --runs 9");
    project.shell(&without_either).exits(2).says("--no-sandbox");
    project.shell(&format!("{without_either} --no-sandbox")).exits(0);
}

#[test]
fn an_ordinary_user_is_told_of_a_seed_that_they_cannot_read() {
    let project = Project::harness("HARNESS { return 0; }");
    project.seeds(&["secret"]).shell("chmod 0 seeds/0").exits(0);
    in_each_sandbox(&project, |as_user, tier| {
        if run(as_user("cat seeds/0")).status != 0 {
            run(as_user(&format!("./squall run -i seeds {tier} -- ./target")))
                .exits(2)
                .says("cannot read the seed seeds/0: Permission denied");
        }
    });
}
