
PLAIN static long perform(const char *call, long number, unsigned long detail, long a, long b, long c, long d, long e, long f) {
    static int full, dead = -1, overtaken = -1;
    static unsigned char spare[1 << 16];
    struct fault *fault = due(call, detail);
    int receives = !strncmp(call, "rec", 3) || !strncmp(call, "rea", 3), is_message = number == SYS_sendmsg || number == SYS_recvmsg;
    if (full && strstr(call, "write") && (int)a != 2) return errno = full, -1;
    if (receives && dead == (int)a) return 0;
    struct sockaddr_in nowhere = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct iovec first, **pieces = is_message ? &((struct msghdr *)b)->msg_iov : (struct iovec **)&b;
    long *flags = is_message ? &c : &d, result;
    int offset, saved;
    switch (fault ? fault->effect : DELAY) {
    case FULL:
        full = fault->error;
        /* fall through */
    case ERROR:
        /* A failed close still frees the descriptor, and a non-blocking connect reports its error later. */
        if (number == SYS_close) syscall(number, a);
        if (number == SYS_connect && syscall(number, a, &nowhere, sizeof nowhere) && errno == EINPROGRESS) return -1;
        return errno = fault->error, -1;
    case SHORT:
        if (fault->lasting && strstr(call, "write")) full = ENOSPC;
        /* fall through */
    case TRICKLE:
        if (number == SYS_sendfile) return syscall(number, a, b, c, fault->bytes);
        if (number == SYS_copy_file_range) return syscall(number, a, b, c, d, fault->bytes, f);
        if (!is_message && !strstr(call, "readv") && !strstr(call, "writev")) {
            return syscall(number, a, b, (size_t)c < fault->bytes ? c : fault->bytes, d, e, f);
        }
        struct iovec *all = *pieces;
        size_t *count = is_message ? &((struct msghdr *)b)->msg_iovlen : (size_t *)&c, whole = *count;
        first = (struct iovec){all->iov_base, all->iov_len < fault->bytes ? all->iov_len : fault->bytes};
        *pieces = &first, *count = 1;
        result = syscall(number, a, b, c, d, e, f);
        *pieces = all, *count = whole;
        return result;
    case RESET:
    case END:
        syscall(SYS_shutdown, a, SHUT_RDWR);
        dead = (int)a;
        if (fault->effect == RESET) return errno = ECONNRESET, -1;
        if (receives) return 0;
        break;
    case STALL:
        if (syscall(SYS_fcntl, a, F_GETFL) & O_NONBLOCK || (strstr("recvfrom recvmsg sendto sendmsg", call) && *flags & MSG_DONTWAIT)) {
            return errno = EAGAIN, -1;
        }
        sleep(30);
        break;
    case DELAY:
        if (fault) usleep(200000);
        break;
    case DROP:
        if (!receives) return is_message ? (long)(*pieces)->iov_len : c;
        if (syscall(number, a, b, c, d, e, f) < 0) return -1;
        break;
    case DUPLICATE:
        if (receives) *flags |= MSG_PEEK;
        else syscall(number, a, b, c, d, e, f);
        break;
    case REORDER:
        offset = (int)syscall(SYS_recvfrom, a, spare, sizeof spare, MSG_PEEK, 0, 0);
        syscall(SYS_setsockopt, a, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof offset);
        *flags |= MSG_PEEK;
        result = syscall(number, a, b, c, d, e, f);
        offset = -1, overtaken = (int)a;
        syscall(SYS_setsockopt, a, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof offset);
        return result;
    }
    result = syscall(number, a, b, c, d, e, f), saved = errno;
    if (receives && overtaken == (int)a) overtaken = -1, syscall(SYS_recvfrom, a, spare, 1, MSG_DONTWAIT, 0, 0);
    return errno = saved, result;
}

/* Overwrites the start of a libc function with a jump to its replacement. Defining the symbol would not be enough,
 * because stdio calls these functions inside libc. */
PLAIN static void replace(const char *name, long (*replacement)(long, long, long, long, long, long)) {
    unsigned char jump[12] = {0x48, 0xb8, [10] = 0xff, 0xe0}, *code = dlsym(dlopen("libc.so.6", RTLD_LAZY), name);
    memcpy(jump + 2, &replacement, 8);
    mprotect((void *)((uintptr_t)code & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(code, jump, sizeof jump);
}

#define REPLACEMENT(name, ...) PLAIN static long name##_instead(long a, long b, long c, long d, long e, long f) { __VA_ARGS__; }
