/* Crashes on a line of its own for each result that Squall can inject, so its findings spell out the whole table.
 * The input's first byte picks the part. With -DAS_HARNESS it is a libFuzzer harness. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int *volatile nowhere;
#define SEEN(condition) if (condition) *nowhere = 1
#define FAILS_WITH(error) SEEN(result < 0 && errno == (error))

static void memory(void) {
    void *block = malloc(10), *other = NULL;
    SEEN(!block);
    SEEN(!(block = realloc(block, 20)));
    SEEN(posix_memalign(&other, 64, 30) == ENOMEM);
    free(block), free(other);
    SEEN(!(block = calloc(4, 10)));
    SEEN(!(other = aligned_alloc(64, 64)));
    free(block), free(other);
    SEEN(!(block = strdup("text")));
    SEEN((other = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED);
    free(block), munmap(other, 4096);
}

static void disk(void) {
    char bytes[4];
    long result = mkdir("folder", 0700);
    FAILS_WITH(ENOSPC);
    if (result < 0) return;
    int file = result = open("folder/file", O_RDWR | O_CREAT, 0600);
    FAILS_WITH(ENOSPC);
    FAILS_WITH(EDQUOT);
    FAILS_WITH(EMFILE);
    FAILS_WITH(EACCES);
    FAILS_WITH(EROFS);
    FAILS_WITH(EIO);
    result = write(file, "abcd", 4);
    FAILS_WITH(ENOSPC);
    FAILS_WITH(EDQUOT);
    FAILS_WITH(EIO);
    SEEN(result < 4 && pread(file, bytes, 4, 0) == result);
    SEEN(pread(file, bytes, 4, 0) < 0);
    SEEN(fallocate(file, 0, 0, 8) < 0 && errno == ENOSPC);
    SEEN(ftruncate(file, 16) < 0 && errno == EIO);
    result = fsync(file);
    FAILS_WITH(EIO);
    FAILS_WITH(ENOSPC);
    result = write(file, "e", 1);
    SEEN(close(file) < 0 && errno == EIO);
    SEEN(rename("folder/file", "folder/other") < 0 && errno == ENOSPC);
}

static int bound(int type, struct sockaddr_in *address) {
    socklen_t len = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int end = socket(AF_INET, type, 0);
    bind(end, (struct sockaddr *)address, len), getsockname(end, (struct sockaddr *)address, &len), listen(end, 1);
    return end;
}

static void streams(void) {
    struct sockaddr_in address;
    struct addrinfo *found = NULL;
    char bytes[8];
    SEEN(getaddrinfo("localhost", NULL, NULL, &found) == EAI_AGAIN);
    if (found) freeaddrinfo(found);
    int listener = bound(SOCK_STREAM, &address), client = socket(AF_INET, SOCK_STREAM, 0);
    long result = connect(client, (struct sockaddr *)&address, sizeof address);
    FAILS_WITH(ECONNREFUSED);
    FAILS_WITH(ETIMEDOUT);
    FAILS_WITH(ENETUNREACH);
    int server = result = accept(listener, NULL, NULL);
    FAILS_WITH(ECONNABORTED);
    FAILS_WITH(EMFILE);
    result = send(client, "abcdefgh", 8, MSG_NOSIGNAL | MSG_DONTWAIT);
    FAILS_WITH(ECONNRESET);
    FAILS_WITH(EPIPE);
    FAILS_WITH(EAGAIN);
    SEEN(result < 8);
    result = read(server, bytes, 4);
    FAILS_WITH(ECONNRESET);
    SEEN(result == 0);
    SEEN(result < 4 && recv(server, bytes, 4, MSG_PEEK) == 4);
    SEEN(result < 4);
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(client), close(server), close(listener);
}

static void datagrams(void) {
    struct sockaddr_in address;
    char got[8] = "";
    int end = bound(SOCK_DGRAM, &address);
    for (int number = 0; number < 2; number++) sendto(end, &"ab"[number], 1, 0, (struct sockaddr *)&address, sizeof address);
    for (int count = 0; count < 7 && recv(end, got + count, 1, MSG_DONTWAIT) == 1;) count++;
    SEEN(strcmp(got, "b") == 0);
    SEEN(strcmp(got, "aab") == 0);
    SEEN(strcmp(got, "ba") == 0);
    close(end);
}

static void run(int part) {
    if (part == 'm') memory();
    if (part == 'd') disk();
    if (part == 's') streams();
    if (part == 'u') datagrams();
}

#ifdef AS_HARNESS
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    run(size ? data[0] : 0);
    return 0;
}
#else
int main(void) {
    run(getchar());
    return 1;
}
#endif
