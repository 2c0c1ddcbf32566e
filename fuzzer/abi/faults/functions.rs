//! The functions that can be made to fail.

use core::ffi::CStr;

macro_rules! functions {
    ($($function:ident $name:literal $($symbol:literal)*,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
        pub enum Function {
            $($function,)*
        }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$function,)*];

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            /// Every symbol through which the function is called. stdio uses the `_nocancel` forms.
            pub fn symbols(self) -> &'static [&'static CStr] {
                const SYMBOLS: &[&[&CStr]] = &[$(&[$($symbol),*],)*];
                SYMBOLS[self as usize]
            }
        }
    };
}

functions! {
    Malloc "malloc" c"malloc",
    Calloc "calloc" c"calloc",
    Realloc "realloc" c"realloc",
    AlignedAlloc "aligned_alloc" c"aligned_alloc" c"memalign",
    PosixMemalign "posix_memalign" c"posix_memalign",
    Valloc "valloc" c"valloc" c"pvalloc",
    // In libc the next five call `malloc` or `realloc`, but a sanitizer has its own versions.
    ReallocArray "reallocarray" c"reallocarray",
    Strdup "strdup" c"strdup" c"__strdup",
    Strndup "strndup" c"strndup" c"__strndup",
    New "operator new" c"_Znwm" c"_Znam" c"_ZnwmSt11align_val_t" c"_ZnamSt11align_val_t",
    NothrowNew "operator new(nothrow)" c"_ZnwmRKSt9nothrow_t" c"_ZnamRKSt9nothrow_t" c"_ZnwmSt11align_val_tRKSt9nothrow_t" c"_ZnamSt11align_val_tRKSt9nothrow_t",
    Mmap "mmap" c"mmap64",
    Open "open" c"open64" c"__open64_nocancel",
    OpenAt "openat" c"openat64",
    Creat "creat" c"creat64",
    Mkdir "mkdir" c"mkdir",
    MkdirAt "mkdirat" c"mkdirat",
    Read "read" c"read" c"__read_nocancel",
    Pread "pread" c"pread64",
    Readv "readv" c"readv",
    Preadv "preadv" c"preadv64",
    Write "write" c"write" c"__write_nocancel",
    Pwrite "pwrite" c"pwrite64",
    Writev "writev" c"writev",
    Pwritev "pwritev" c"pwritev64",
    SendFile "sendfile" c"sendfile64",
    CopyFileRange "copy_file_range" c"copy_file_range",
    Fallocate "fallocate" c"fallocate64",
    PosixFallocate "posix_fallocate" c"posix_fallocate" c"posix_fallocate64",
    Ftruncate "ftruncate" c"ftruncate64",
    Fsync "fsync" c"fsync",
    Fdatasync "fdatasync" c"fdatasync",
    Close "close" c"close" c"__close_nocancel",
    Rename "rename" c"rename",
    RenameAt "renameat" c"renameat" c"renameat2",
    Connect "connect" c"connect",
    Accept "accept" c"accept",
    Accept4 "accept4" c"accept4",
    GetAddrInfo "getaddrinfo" c"getaddrinfo",
    GetHostByName "gethostbyname" c"gethostbyname" c"gethostbyname2",
    Send "send" c"send",
    SendTo "sendto" c"sendto",
    SendMsg "sendmsg" c"sendmsg",
    Recv "recv" c"recv",
    RecvFrom "recvfrom" c"recvfrom",
    RecvMsg "recvmsg" c"recvmsg",
    // Only the tracer of `stress` fails `fork`, so it has no symbol.
    Fork "fork",
}

impl Function {
    /// The bits of a fingerprint that hold its detail.
    pub const DETAIL: u64 = (1 << 48) - 1;

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|function| function.name() == name)
    }

    pub fn allocates(self) -> bool {
        (self as usize) < Self::Mmap as usize
    }

    /// Whether the function needs a hook only when a sanitizer defines it.
    pub fn is_only_a_sanitizers(self) -> bool {
        self.allocates() && self as usize >= Self::ReallocArray as usize
    }

    /// `detail` is a size, a descriptor or flags. All allocating functions count as `malloc`, because the compiler may
    /// turn one into another.
    pub fn fingerprint(self, detail: usize) -> u64 {
        let family = if self.allocates() { Self::Malloc } else { self };
        1 << 63 | (family as u64) << 48 | (detail as u64).min(Self::DETAIL)
    }
}
