//! Writes `fault.c`, from the C fragments in this folder and a table of the finding's faults.

use crate::abi::faults::{Effect, Function};
use crate::model::{Case, Fault};

pub const FILE: &str = "fault.c";
pub const HARNESS_FLAGS: &str = "-Wl,--wrap=LLVMFuzzerTestOneInput";

fn function(fault: &Fault) -> Function {
    Function::named(&fault.call).unwrap_or(Function::Malloc)
}

fn row(fault: &Fault) -> String {
    let effect = Effect::named(&fault.result).unwrap_or(Effect::Io);
    let kind = match effect {
        Effect::NoSpace | Effect::Quota => "FULL".into(),
        Effect::BrokenPipe => "END".into(),
        Effect::Reset => "RESET".into(),
        _ if effect.error() != 0 || effect == Effect::TryAgain => "ERROR".into(),
        _ => format!("{effect:?}").to_uppercase(),
    };
    let call = if function(fault).allocates() { "*alloc" } else { function(fault).name() };
    let error = if effect.error() == 0 || effect == Effect::MemoryLimit { "0" } else { effect.name() };
    let (bytes, lasting) = (fault.bytes.unwrap_or(0), u8::from(fault.lasting || effect == Effect::Trickle));
    format!("    {{\"{call}\", {}, {}, {kind}, {error}, {bytes}, {lasting}, 0}},\n", fault.detail, fault.ordinal)
}

/// The C code that replaces one function. It has to compute the same `detail` for a call as the runtime does, or the
/// faults would not match.
fn replacement(function: Function) -> String {
    use Function::*;
    let name = function.name();
    let perform = |number: &str, detail: &str, arguments: &str| {
        format!("perform(\"{name}\", SYS_{number}, {detail}, {arguments})")
    };
    let (all, descriptor) = ("a, b, c, d, e, f", "(int)a");
    let body = match function {
        GetAddrInfo => {
            return "PLAIN int getaddrinfo(const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d) {\n    \
                    return due(\"getaddrinfo\", 0) ? EAI_AGAIN : ((__typeof__(&getaddrinfo))dlsym(RTLD_NEXT, __func__))(a, b, c, d);\n}\n"
                .into();
        }
        GetHostByName => {
            return "PLAIN struct hostent *gethostbyname(const char *name) {\n    \
                    return due(\"gethostbyname\", 0) ? h_errno = TRY_AGAIN, NULL : gethostbyname2(name, AF_INET);\n}\n"
                .into();
        }
        PosixFallocate => format!("{} ? errno : 0", perform("fallocate", descriptor, "a, 0, b, c, 0, 0")),
        Mmap => perform(name, "d & MAP_ANONYMOUS ? b : 0", all),
        Open => perform(name, "(unsigned)b", all),
        OpenAt => perform(name, "(unsigned)c", all),
        Creat => perform(name, "O_WRONLY | O_CREAT | O_TRUNC", all),
        Mkdir | MkdirAt | Rename | RenameAt => perform(name, "0", all),
        CopyFileRange => perform(name, "(int)c", all),
        Pread | Pwrite => perform(&format!("{name}64"), descriptor, all),
        Send => perform("sendto", descriptor, "a, b, c, d, 0, 0"),
        Recv => perform("recvfrom", descriptor, "a, b, c, d, 0, 0"),
        _ => perform(name, descriptor, all),
    };
    let symbols = function.symbols().iter().map(|symbol| format!(" replace({symbol:?}, {name}_instead);"));
    format!(
        "REPLACEMENT({name}, return {body})\n__attribute__((constructor)) static void replace_{name}(void) {{{} }}\n",
        symbols.collect::<String>()
    )
}

pub fn source(case: &Case, is_harness: bool) -> String {
    let fills_disk =
        |fault: &Fault| ["ENOSPC", "EDQUOT"].contains(&&*fault.result) || fault.result == "short" && fault.lasting;
    let is_needed = |&wanted: &Function| {
        !wanted.allocates()
            && case
                .faults
                .iter()
                .any(|fault| function(fault) == wanted || fills_disk(fault) && wanted == Function::Write)
    };
    let replacements: String = Function::ALL.iter().copied().filter(is_needed).map(replacement).collect();
    let (usage, start) = match is_harness {
        true => (
            format!("Link it into the harness, with {HARNESS_FLAGS}."),
            include_str!("harness.c").replace("FAULTED_INPUT", &case.faulted_slot().to_string()),
        ),
        false => (
            "Link it into the program, or build it with -shared -fPIC for LD_PRELOAD.".into(),
            include_str!("program.c").into(),
        ),
    };
    let parts: [&str; _] = [
        &format!(
            "/* Makes the calls fail that the bug needs, for this input, on x86-64 with glibc. NO_FAULTS=1 turns that off.\n \
             * {usage}\n * For C++ with AddressSanitizer, link with clang and -lstdc++: clang++ would replace `new`. */\n"
        ),
        &include_str!("start.c").replace("PLAN", &case.faults.iter().map(row).collect::<String>()),
        if case.faults.iter().any(|fault| function(fault).allocates()) { include_str!("memory.c") } else { "" },
        if replacements.contains("REPLACEMENT") { include_str!("calls.c") } else { "" },
        &replacements,
        &start,
    ];
    parts.concat()
}
