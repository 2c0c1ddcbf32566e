// A small file depot with two planted bugs. One needs a login and then three commands in order, and the other needs the
// line to drop in the middle of an upload.
//
// usage: depot blocking|poll|select|epoll|threads|forks PORT|PATH
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_SOCKETS 1000

struct session {
    enum { STRANGER, NAMED, WELCOME, CHOSEN, LOCKED } stage;
    char line[80], *name, *upload;
    size_t len, uploaded, size;
};

static struct session sessions[MAX_SOCKETS];

static const char *obey(struct session *session, const char *verb, const char *argument) {
    if (!strcmp(verb, "USER") && session->stage == STRANGER) return session->stage = NAMED, "331 password\r\n";
    if (!strcmp(verb, "PASS") && session->stage == NAMED && !strcmp(argument, "sesame"))
        return session->stage = WELCOME, "230 welcome\r\n";
    if (session->stage < WELCOME) return "530 log in\r\n";
    if (!strcmp(verb, "PICK") && session->stage == WELCOME) {
        session->name = strdup(argument);
        return session->name ? session->stage = CHOSEN, "350 chosen\r\n" : "452 no room\r\n";
    }
    if (!strcmp(verb, "LOCK") && session->stage == CHOSEN) {
        free(session->name);
        return session->stage = LOCKED, "200 locked\r\n";
    }
    if (!strcmp(verb, "SHOW") && session->stage == LOCKED) return *session->name ? "213 a file\r\n" : "550 none\r\n";
    if (!strcmp(verb, "STORE")) {
        session->size = 16, session->uploaded = 0;
        return (session->upload = malloc(session->size)) ? "150 send it\r\n" : "452 no room\r\n";
    }
    return "500 what\r\n";
}

static void take(int peer, char byte) {
    struct session *session = &sessions[peer];
    const char *reply = NULL;
    if (session->upload) {
        session->upload[session->uploaded++] = byte;
        if (session->uploaded == session->size) free(session->upload), session->upload = NULL, reply = "226 stored\r\n";
    } else if (byte == '\n') {
        session->line[session->len] = 0, session->len = 0;
        char *space = strchr(session->line, ' ');
        if (space) *space = 0;
        reply = obey(session, session->line, space ? space + 1 : "");
    } else if (byte != '\r' && session->len + 1 < sizeof session->line) {
        session->line[session->len++] = byte;
    }
    if (reply) send(peer, reply, strlen(reply), MSG_NOSIGNAL);
}

static void abandon(struct session *session) {
    if (session->uploaded) session->upload[session->size] = 0;
    free(session->upload);
}

// Returns whether the connection is still open.
static int attend(int peer) {
    char bytes[256];
    ssize_t count = read(peer, bytes, sizeof bytes);
    for (ssize_t index = 0; index < count; index++) take(peer, bytes[index]);
    if (count > 0) return 1;
    if (sessions[peer].upload) abandon(&sessions[peer]);
    if (sessions[peer].stage == CHOSEN) free(sessions[peer].name);
    memset(&sessions[peer], 0, sizeof *sessions);
    close(peer);
    return 0;
}

static int greet(int listener) {
    int peer = accept(listener, NULL, NULL);
    if (peer >= MAX_SOCKETS) return close(peer), -1;
    if (peer >= 0) send(peer, "220 depot\r\n", 11, MSG_NOSIGNAL);
    return peer;
}

static void *serve(void *peer) {
    while (attend((long)peer)) continue;
    return NULL;
}

static void with_poll(int listener) {
    static struct pollfd all[MAX_SOCKETS];
    nfds_t count = 1;
    for (all[0] = (struct pollfd){listener, POLLIN}; poll(all, count, 1000) >= 0;) {
        for (nfds_t index = count - 1; index > 0; index--)
            if (all[index].revents && !attend(all[index].fd)) all[index] = all[--count];
        if (all[0].revents && (all[count] = (struct pollfd){greet(listener), POLLIN}).fd >= 0) count++;
    }
}

static void with_select(int listener) {
    fd_set all, ready;
    int highest = listener, peer;
    FD_ZERO(&all);
    FD_SET(listener, &all);
    while (ready = all, select(highest + 1, &ready, NULL, NULL, NULL) >= 0) {
        for (peer = listener + 1; peer <= highest; peer++)
            if (FD_ISSET(peer, &ready) && !attend(peer)) FD_CLR(peer, &all);
        if (FD_ISSET(listener, &ready) && (peer = greet(listener)) >= 0) {
            FD_SET(peer, &all);
            if (peer > highest) highest = peer;
        }
    }
}

static void with_epoll(int listener) {
    int watcher = epoll_create1(0), peer = listener;
    struct epoll_event event;
    for (;;) {
        if (peer >= 0) epoll_ctl(watcher, EPOLL_CTL_ADD, peer, &(struct epoll_event){EPOLLIN, {.fd = peer}});
        if (epoll_wait(watcher, &event, 1, -1) < 1) return;
        peer = event.data.fd == listener ? greet(listener) : (attend(event.data.fd), -1);
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    struct sockaddr_in port = {AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un path = {AF_UNIX};
    strncpy(path.sun_path, words[2], sizeof path.sun_path - 1);
    int listener = socket(port.sin_port ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if ((port.sin_port ? bind(listener, (void *)&port, sizeof port) : bind(listener, (void *)&path, sizeof path)) ||
        listen(listener, 1024))
        return perror("listen"), 1;
    signal(SIGCHLD, SIG_IGN);
    if (!strcmp(words[1], "poll")) return with_poll(listener), 1;
    if (!strcmp(words[1], "select")) return with_select(listener), 1;
    if (!strcmp(words[1], "epoll")) return with_epoll(listener), 1;
    for (long peer; (peer = greet(listener)) >= 0;) {
        pthread_t thread;
        if (!strcmp(words[1], "threads")) {
            pthread_create(&thread, NULL, serve, (void *)peer) ? close(peer) : pthread_detach(thread);
        } else if (!strcmp(words[1], "forks")) {
            if (fork() == 0) serve((void *)peer), _exit(0);
            close(peer);
        } else {
            serve((void *)peer);
        }
    }
    return 1;
}
