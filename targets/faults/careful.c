/* A program that handles every error, so any finding in it is false. It stores records from its input, sends them to
 * itself over TCP and UDP, and prints a sum. It also asserts that each result is one that a real system could give.
 *
 * With -DAS_HARNESS it is a libFuzzer harness. */
#define _GNU_SOURCE 1
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Says what failed, and checks that its error is one of these. The list ends with 0. */
static int failed(const char *call, ...) {
    int error = errno, allowed;
    va_list list;
    va_start(list, call);
    while ((allowed = va_arg(list, int)) != 0 && allowed != error) {}
    va_end(list);
    assert(allowed != 0);
    char line[100];
    int len = snprintf(line, sizeof line, "careful: %s: error %d\n", call, error);
    ssize_t told = write(2, line, (size_t)len);
    assert(told == len);
    errno = error;
    return -1;
}

#define DISK EIO, ENOSPC, EDQUOT, 0
#define OPENING EACCES, EMFILE, EROFS, DISK

struct buffer {
    uint8_t *bytes;
    size_t len;
};

static int append(struct buffer *buffer, const void *bytes, size_t len) {
    uint8_t *grown = realloc(buffer->bytes, buffer->len + len + 1);
    if (!grown) return failed("realloc", ENOMEM, 0);
    memcpy(grown + buffer->len, bytes, len);
    *buffer = (struct buffer){grown, buffer->len + len};
    return 0;
}

static int with_memory(struct buffer *buffer, uint8_t seed) {
    char *name = strdup("record"), *zeros = calloc(seed + 1u, 2);
    void *aligned = NULL, *pages = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int result = !name || !zeros || pages == MAP_FAILED ? failed("allocating", ENOMEM, 0) : append(buffer, name, 6);
    if ((errno = posix_memalign(&aligned, 64, 100)) != 0) result = failed("posix_memalign", ENOMEM, 0);
    if (pages != MAP_FAILED) munmap(pages, 4096);
    free(aligned), free(zeros), free(name);
    return result;
}

static int write_all(int file, const uint8_t *bytes, size_t len) {
    for (size_t done = 0; done < len;) {
        struct iovec halves[2] = {{(void *)(bytes + done), (len - done) / 2}};
        halves[1] = (struct iovec){(void *)(bytes + done + halves[0].iov_len), len - done - halves[0].iov_len};
        ssize_t count = done % 2 ? writev(file, halves, 2) : write(file, bytes + done, len - done);
        if (count < 0) {
            int was_full = errno != EIO, result = failed("write", DISK);
            assert(!was_full || write(file, "x", 1) < 0);
            return result;
        }
        assert(count > 0 && (size_t)count <= len - done);
        done += (size_t)count;
        struct stat status;
        assert(fstat(file, &status) == 0 && (size_t)status.st_size == done);
    }
    return 0;
}

static int store(const struct buffer *buffer) {
    if (mkdir("store", 0700) != 0 && errno != EEXIST) return failed("mkdir", EACCES, EROFS, DISK);
    int file = open("store/new", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (file < 0) return failed("open", OPENING);
    int result = write_all(file, buffer->bytes, buffer->len);
    if (result == 0 && (errno = posix_fallocate(file, 0, (off_t)buffer->len + 9)) != 0) result = failed("fallocate", DISK);
    if (result == 0 && ftruncate(file, (off_t)buffer->len) != 0) result = failed("ftruncate", EIO, 0);
    if (result == 0 && buffer->len % 2 && fsync(file) != 0) result = failed("fsync", EIO, ENOSPC, 0);
    if (close(file) != 0) result = failed("close", EIO, ENOSPC, 0);
    assert(fcntl(file, F_GETFD) < 0);
    if (result == 0 && rename("store/new", "store/records") != 0) result = failed("rename", EIO, ENOSPC, 0);
    if (result != 0) unlink("store/new");
    return result;
}

static int load(struct buffer *buffer) {
    FILE *file = fopen("store/records", "r");
    if (!file) return errno == ENOENT ? 0 : failed("fopen", ENOMEM, EACCES, EMFILE, EIO, 0);
    uint8_t start[16];
    size_t len = fread(start, 1, sizeof start, file);
    int result = ferror(file) ? failed("fread", EIO, 0) : append(buffer, start, len);
    int closed = fclose(file);
    assert(closed == 0);
    return result;
}

static int listen_on(int type, struct sockaddr_in *address) {
    socklen_t len = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, type, 0);
    int is_bound = bind(listener, (struct sockaddr *)address, len) == 0 && getsockname(listener, (struct sockaddr *)address, &len) == 0;
    assert(is_bound && (type != SOCK_STREAM || listen(listener, 1) == 0));
    return listener;
}

static int dial(int client, const struct sockaddr_in *address, int blocks) {
    if (connect(client, (const struct sockaddr *)address, sizeof *address) == 0) return 0;
    if (!blocks) {
        assert(errno == EINPROGRESS);
        int ready = poll(&(struct pollfd){client, POLLOUT, 0}, 1, -1), error;
        assert(ready == 1 && getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0);
        if ((errno = error) == 0) return 0;
    }
    return failed("connect", ECONNREFUSED, ETIMEDOUT, ENETUNREACH, 0);
}

static int echo(int client, int server, const uint8_t *bytes, size_t len, int blocks) {
    for (size_t sent = 0, received = 0; received < len;) {
        uint8_t piece[64];
        int sends = sent < len, end = sends ? client : server;
        ssize_t count = sends ? send(end, bytes + sent, len - sent, MSG_NOSIGNAL) : recv(end, piece, sizeof piece, 0);
        if (count < 0 && errno == EAGAIN) {
            assert(sends && !blocks);
            continue;
        }
        if (count <= 0) {
            errno = count == 0 ? EPIPE : errno;
            int result = failed("transfer", ECONNRESET, EPIPE, 0);
            assert(recv(end, piece, 1, 0) == 0 && send(end, "x", 1, MSG_NOSIGNAL) < 0 && errno == EPIPE);
            return result;
        }
        assert(sends || memcmp(piece, bytes + received, (size_t)count) == 0);
        *(sends ? &sent : &received) += (size_t)count;
    }
    return 0;
}

static int over_tcp(const struct buffer *buffer, int blocks) {
    struct sockaddr_in address;
    int listener = listen_on(SOCK_STREAM, &address), server = -1;
    int client = socket(AF_INET, SOCK_STREAM | (blocks ? 0 : SOCK_NONBLOCK), 0), result = dial(client, &address, blocks);
    while (result == 0 && (server = accept(listener, NULL, NULL)) < 0) {
        if (errno != ECONNABORTED) result = failed("accept", EMFILE, 0);
    }
    if (result == 0) result = echo(client, server, buffer->bytes, buffer->len % 200, blocks);
    /* Without a wait after closing, the ports would run out. */
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(client), close(listener);
    if (server >= 0) close(server);
    return result;
}

static int over_udp(void) {
    struct sockaddr_in address;
    int receiver = listen_on(SOCK_DGRAM, &address), sender = socket(AF_INET, SOCK_DGRAM, 0), seen = 0;
    for (int attempt = 0; attempt < 20 && seen != 7; attempt++) {
        for (char number = 0; number < 3; number++) {
            ssize_t count = sendto(sender, (char[]){number, 'x'}, 2, 0, (struct sockaddr *)&address, sizeof address);
            assert(count == 2);
        }
        char datagram[9];
        for (ssize_t len; (len = recv(receiver, datagram, sizeof datagram, MSG_DONTWAIT)) >= 0; seen |= 1 << datagram[0]) {
            assert(len == 2 && datagram[0] < 3 && datagram[1] == 'x');
        }
        assert(errno == EAGAIN);
    }
    close(sender), close(receiver);
    return errno = ETIMEDOUT, seen == 7 ? 0 : failed("datagrams", ETIMEDOUT, 0);
}

static int look_up(const char *name) {
    struct addrinfo *found;
    int error = getaddrinfo(name, NULL, NULL, &found);
    assert(error != EAI_AGAIN || name[0] == 'l');
    if (error == 0) freeaddrinfo(found);
    return errno = EAGAIN, error == EAI_AGAIN ? failed("getaddrinfo", EAGAIN, 0) : 0;
}

/* None of these is ever to fail. */
static int with_what_is_left_alone(void) {
    int ends[2], event = eventfd(0, 0), status = open("/proc/self/stat", O_RDONLY);
    static char bytes[4096];
    int worked = pipe(ends) == 0 && write(ends[1], bytes, sizeof bytes) == sizeof bytes && read(ends[0], bytes, 9) == 9;
    worked &= write(event, &(uint64_t){1}, 8) == 8 && read(event, bytes, 8) == 8 && read(status, bytes, 1) == 1;
    worked &= close(ends[0]) == 0 && close(ends[1]) == 0 && close(event) == 0 && close(status) == 0;
    assert(worked);
    return 0;
}

static int obey(const uint8_t *orders, size_t count, int prints) {
    struct buffer buffer = {0};
    int result = append(&buffer, orders, count);
    for (size_t at = 0; result == 0 && at < count && at < 12; at++) {
        switch (orders[at]) {
        case 'm': result = with_memory(&buffer, orders[count - 1]); break;
        case 's': result = store(&buffer); break;
        case 'l': result = load(&buffer); break;
        case 't': result = over_tcp(&buffer, 1); break;
        case 'T': result = over_tcp(&buffer, 0); break;
        case 'u': result = over_udp(); break;
        case 'n': result = look_up("localhost") | look_up("127.0.0.1"); break;
        case 'p': result = with_what_is_left_alone(); break;
        }
    }
    if (result == 0 && prints) {
        int is_printed = printf("%zu bytes at %p, %ld\n", buffer.len, (void *)buffer.bytes, (long)time(NULL)) > 0;
        if (!is_printed || fclose(stdout) != 0) result = failed("printing", DISK);
    }
    free(buffer.bytes);
    return result;
}

#ifdef AS_HARNESS
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    obey(data, size, 0);
    return 0;
}
#else
int main(void) {
    uint8_t orders[64];
    size_t count = fread(orders, 1, sizeof orders, stdin);
    return (ferror(stdin) ? failed("fread", EIO, 0) : obey(orders, count, 1)) != 0;
}
#endif
