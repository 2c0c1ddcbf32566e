//! Servers and clients: `--serve`, `--connect`, and overload.

use crate::support::*;

const LOGIN: &str = "USER anna\r\n<|next|>PASS sesame\r\n<|next|>";

fn depot() -> Project {
    let project = Project::new();
    project.squall(&format!("cc -O1 {ROOT}/targets/servers/depot.c -o target")).exits(0);
    project
}

fn messages(finding: &serde_json::Value) -> usize {
    String::from_utf8_lossy(&input_of(finding)).split("<|next|>").count()
}

#[test]
fn a_login_and_three_commands_and_a_drop_are_found_from_one_message() {
    let project = depot();
    project.seeds(&["USER anna\r\n"]).fuzz(60_000, "--serve tcp:21 -- ./target epoll 21").exits(1).says("transitions");
    assert_eq!(project.titles(), ["heap-buffer-overflow in abandon", "heap-use-after-free in obey"]);
    let status = project.status();
    assert!(status["mode"] == "rewind" && number(&status["replies"]["states"]) >= 8.0, "{status}");
    assert!(number(&status["edges"]) < number(&status["total_edges"]) && number(&status["total_edges"]) < 200.0);
}

#[test]
fn every_kind_of_server_has_the_same_conversation_in_its_own_network() {
    let project = depot();
    project.seeds(&[&format!("{LOGIN}ST<|next|>ORE\r\n<|next|><|next|>{LOGIN}PICK a\r\n<|next|>LOCK\r\n")]);
    let run = |style: &str, address: &str, flags: &str| {
        let port = address.split_once(':').unwrap().1;
        project.shell("rm -rf squall-out").exits(0);
        project
            .squall(&format!("run -j 1 -i seeds --runs 0 --serve {address} {flags} -- ./target {style} {port}"))
            .exits(0);
        project.status()
    };
    let real = run("blocking", "tcp:21", "--mode fork");
    assert_eq!(real["replies"], serde_json::json!({"states": 7, "transitions": 7}));
    for style in ["blocking", "poll", "select", "epoll", "threads", "forks"] {
        let status = run(style, "tcp:21", "");
        assert!(
            status["replies"] == real["replies"] && (style != "blocking" || status["edges"] == real["edges"]),
            "{style}: {status}"
        );
    }
    for flags in ["", "--mode fork"] {
        assert_eq!(run("poll", "unix:/tmp/depot", flags)["replies"], real["replies"]);
    }
    project.squall("run -C both -j 2 --runs 60 --serve tcp:21 --mode fork -- ./target threads 21").exits(0);
}

#[test]
fn a_childs_crash_is_minimised_shown_and_confirmed_on_an_ordinary_build() {
    let project = depot();
    project.seeds(&[&format!(
        "HELLO\r\n<|next|><|next|>{LOGIN}PICK a\r\n<|next|>NOOP\r\n<|next|>LOCK\r\n<|next|>SHOW\r\n<|next|>BYE\r\n"
    )]);
    project.fuzz(0, "--serve tcp:47021 -- ./target forks 47021").exits(1);
    let (finding, id) = (project.finding(), project.finding()["id"].as_str().unwrap().to_string());
    assert_eq!((text(&finding["title"]), messages(&finding)), ("heap-use-after-free in obey", 1));
    project.squall(&format!("show {id}")).says("< 220 depot\\r\\n\n  > USER").says("200 locked");
    project.shell(&format!("clang-19 -g -O1 -fsanitize=address {ROOT}/targets/servers/depot.c -o plain")).exits(0);
    project.squall("replay -- ./plain threads 47021").exits(1).says("still fails");
    project
        .shell(&format!("gcc {ROOT}/targets/servers/depot.c -o bare; squall replay -- ./bare poll 47021"))
        .says("takes a sanitizer");
    project.write("sound", LOGIN).squall("replay sound --serve tcp:47021 -- ./plain poll 47021").exits(0);
    project.squall(&format!("export {id} --to report")).exits(0);
    let alone =
        format!("unshare -rn sh -c 'PATH=$PATH:/usr/sbin; ip link set lo up; report/{id}/reproduce.sh ./plain'");
    project.shell(&alone).says("heap-use-after-free");
    project.shell(&format!("echo quit | squall replay --gdb {id}")).says("in obey");
}

#[test]
fn faults_strike_inside_a_conversation() {
    let source = std::fs::read_to_string(format!("{ROOT}/targets/servers/depot.c")).unwrap();
    let source = source.replace("return session->name ?", "return *session->name ?");
    let careless = "if (count < 0) *(volatile int *)0 = 0; if (count > 0)";
    let project = Project::program(&source.replace("if (count > 0)", careless));
    project.seeds(&[&format!("{LOGIN}PICK a\r\n")]);
    project.fuzz(150, "--faults memory,network --serve tcp:21 -- ./target poll 21").exits(1);
    let findings = project.findings();
    let after = |call: &str| {
        findings.iter().find(|finding| finding["faults"][0]["call"] == call).map(|finding| text(&finding["title"]))
    };
    assert!(after("malloc").or(after("strdup")).is_some_and(|title| title.ends_with("in obey")), "{findings:#?}");
    assert!(after("read").is_some_and(|title| title.ends_with("in attend")), "{findings:#?}");
}

/// It asks for a datagram's destination, as a server that is bound to every address does.
const DATAGRAMS: &str = r#"#include <arpa/inet.h>
int main(int count, char **words) { struct sockaddr_in own = {AF_INET, htons(53)}, from; char data[64], control[64]; int armed = 0;
    int line = socket(AF_INET, SOCK_DGRAM, 0); setsockopt(line, IPPROTO_IP, IP_PKTINFO, &(int){1}, 4);
    if (count > 1) own.sin_addr.s_addr = htonl(INADDR_LOOPBACK), sendto(line, "ask", 3, 0, (void *)&own, sizeof own);
    else if (bind(line, (void *)&own, sizeof own)) return 1;
    for (;;) { struct msghdr got = {&from, sizeof from, &(struct iovec){data, sizeof data}, 1, control, sizeof control};
        size_t size = recvmsg(line, &got, 0);
        assert(count > 1 || ((struct in_pktinfo *)CMSG_DATA(CMSG_FIRSTHDR(&got)))->ipi_addr.s_addr == htonl(INADDR_LOOPBACK));
        if (STARTS("fire") && armed) sink = *(int *)0;
        armed = STARTS("prime"); sendto(line, armed ? "ready" : "calm", 4, 0, (void *)&from, got.msg_namelen); } }"#;

#[test]
fn datagrams_stay_apart_for_a_server_and_a_client() {
    let project = Project::program(DATAGRAMS);
    for arguments in ["--serve udp:53 -- ./target", "--connect udp:53 -- ./target client"] {
        project.shell("rm -rf squall-out").exits(0);
        project
            .fuzz(20_000, &format!("--until-finding {arguments}"))
            .exits(1)
            .says("rewind mode")
            .never_says("fork mode");
        assert_eq!(input_of(&project.finding()), b"prime<|next|>fire");
    }
}

#[test]
fn a_client_gets_fuzzed_replies_through_stdio() {
    let project = Project::program(
        r#"#include <netdb.h>
        int main(void) { struct addrinfo *found; char line[99], small[8]; getaddrinfo("localhost", "25", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
            int server = socket(found->ai_family, SOCK_STREAM, 0); if (connect(server, found->ai_addr, found->ai_addrlen)) return 1;
            FILE *in = fdopen(server, "r"), *out = fdopen(dup(server), "w");
            if (!fgets(line, sizeof line, in) || strncmp(line, "220 ", 4)) return 2;
            fputs("HELO\r\n", out); fflush(out);
            if (!fgets(line, sizeof line, in) || strncmp(line, "250 ", 4)) return 3;
            return puts(strcpy(small, line)) < 0; }"#,
    );
    project.fuzz(50_000, "--until-finding --connect tcp:25 -- ./target").exits(1).never_says("fork mode");
    project.squall(&format!("show {}", text(&project.finding()["id"]))).says("stack-buffer-overflow").says("< HELO");
}

#[test]
fn a_capture_is_a_seed() {
    let project = depot();
    let packet = |number: u32, payload: &str| {
        let (mut frame, tcp) =
            (Vec::new(), etherparse::PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4([10; 4], [11; 4], 9));
        tcp.tcp(5000, 21, number, 9).ack(1).write(&mut frame, payload.as_bytes()).unwrap();
        [[0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat(), frame].concat()
    };
    let header = [0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    project.write("seeds/session", [header, packet(1, "USER a\n"), packet(8, "PASS sesame\n")].concat());
    project.fuzz(0, "--serve tcp:21 -- ./target poll 21").exits(0);
    assert_eq!(project.corpus(), [b"USER a\nPASS sesame\n"]);
    project
        .write("seeds/session", b"\xd4\xc3\xb2\xa1\x02")
        .squall("corpus import seeds")
        .exits(2)
        .says("header is damaged");
}

#[test]
fn mistakes_about_an_address_are_named() {
    let project = depot();
    for (arguments, complaint) in [
        ("run --serve tcp:example.com:80 -- ./target", "and no host"),
        ("run --connect unix:/run/x -- ./target", "the machine's own"),
        ("run --serve tcp:22 --timeout 200ms -- ./target poll 21", "does not listen on tcp:22"),
        ("run --serve tcp:21 -- ./target", "exited with status 2"),
        ("run --serve tcp:21 -- ./target @@", "there can be no @@"),
        ("run --serve tcp:21 --no-sandbox -- ./target poll 21", "private network"),
        ("stress --serve udp:21 -- ./target", "takes tcp:PORT"),
        ("stress --serve tcp:21 -- ./target", "exited with 2 before it had answered"),
    ] {
        project.squall(arguments).exits(2).says(complaint);
    }
}

#[test]
fn a_unix_server_can_call_no_socket() {
    let project = Project::program(
        r#"#include <sys/socket.h>
        #include <sys/un.h>
        int main(void) { struct sockaddr_un own = {AF_UNIX, "own"}; int listener = socket(AF_UNIX, SOCK_STREAM, 0);
            if (bind(listener, (void *)&own, sizeof own) || listen(listener, 1)) return 1;
            assert(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&own, sizeof own) && socket(AF_UNIX, SOCK_DGRAM, 0) < 0);
            for (;;) close(accept(listener, 0, 0)); }"#,
    );
    project.fuzz(100, "--serve unix:own -- ./target").exits(0);
}

#[test]
fn crowds_are_measured_and_one_that_a_server_does_not_survive_is_a_finding() {
    let project = Project::new();
    let source = std::fs::read_to_string(format!("{ROOT}/targets/servers/depot.c")).unwrap();
    // A half-closed connection is the only kind that ends inside a line, and stays open.
    let careless = "if (sessions[peer].len == 3 && !count) *(volatile int *)0 = 0; if (sessions[peer].upload)";
    project.write("target.c", source.replace("if (sessions[peer].upload)", careless)).write("ask", "ABC\r\n\n");
    project.shell("gcc -g target.c -o target").exits(0);
    let report = project
        .squall("stress --json --serve tcp:80 --request ask --connections 50 -- ./target poll 80")
        .exits(1)
        .json();
    let crowds = report["crowds"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(crowds.iter().map(|crowd| text(&crowd["crowd"]))),
        ["calm", "many", "idle", "slow", "half-closed"]
    );
    let idle = &crowds[2];
    assert!(
        number(&idle["descriptors"][1]) >= 50.0
            && idle["answers_again"] == true
            && number(&idle["latency_ms"][2]) > 0.0,
        "{idle}"
    );
    assert_eq!(crowds[4]["answers_again"], false);
    assert!(text(&project.finding()["title"]).ends_with("in attend"));
}

#[test]
fn a_server_that_puts_its_peer_off_is_waited_for() {
    let project = Project::program(
        r#"#include <arpa/inet.h>
        #include <poll.h>
        #include <time.h>
        int main(void) { struct sockaddr_in own = {AF_INET, htons(7)}; int listener = socket(AF_INET, SOCK_STREAM, 0), peer; char data[9];
            if (bind(listener, (void *)&own, sizeof own) || listen(listener, 1)) return 1;
            for (;; close(peer)) { peer = accept(listener, 0, 0); if (read(peer, data, 1) < 1) continue;
                for (time_t start = time(0); time(0) == start;) poll(&(struct pollfd){listener, POLLIN}, 1, 1100);
                if (read(peer, data, 9) > 0) abort(); } }"#,
    );
    project
        .seeds(&["a<|next|>b"])
        .fuzz(0, "--serve tcp:7 -- ./target")
        .exits(1)
        .says("abort in main")
        .never_says("fork mode");
}
