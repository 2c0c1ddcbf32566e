/* Rewrites the file `notes` carelessly. Each way, chosen by the argument, fails under another kind of stress. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char TEXT[] = "the new notes\n";
static char *volatile block;

static int write_to(const char *name) {
    int file = creat(name, 0644);
    return file < 0 || write(file, TEXT, sizeof TEXT - 1) != sizeof TEXT - 1 || close(file) != 0;
}

/* A kill between the truncation and the write loses the notes. */
static int overwrite(void) { return write_to("notes"); }

/* Nothing is synced, so a power loss can take both files. */
static int move(void) { return write_to("moved") || unlink("notes") != 0; }

/* A failed allocation crashes it. */
static int buffer(void) {
    block = malloc(4321);
    block[0] = 1;
    free(block);
    return 0;
}

int main(int count, char **words) {
    if (count != 2) return 2;
    return strcmp(words[1], "overwrite") == 0 ? overwrite() : strcmp(words[1], "move") == 0 ? move() : buffer();
}
