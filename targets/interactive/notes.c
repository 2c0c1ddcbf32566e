// A list of notes on curses, with one planted bug.
// Keys: `a` adds a note up to Enter, the arrows move, `m` marks, Delete removes, F2 shows the marked note, `q` quits.
#include <curses.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NOTES = 8 };
static char *notes[MAX_NOTES], *marked;
static int count, cursor;

static void add_note(void) {
    char line[40];
    if (count < MAX_NOTES && getnstr(line, sizeof line - 1) == OK && *line) notes[count++] = strdup(line);
}

static void remove_note(void) {
    if (cursor >= count) return;
    // The bug: only the first note loses its mark.
    if (cursor == 0 && marked == notes[0]) marked = NULL;
    free(notes[cursor]);
    memmove(&notes[cursor], &notes[cursor + 1], (--count - cursor) * sizeof *notes);
}

static void mark_note(void) {
    if (cursor >= count) return;
    marked = notes[cursor];
    if (cursor > 0) mvaddstr(MAX_NOTES, 0, "marked");
}

static void show_mark(void) {
    if (marked) mvaddch(MAX_NOTES + 1, 0, *marked);
}

int main(void) {
    initscr();
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    for (int key; (key = getch()) != 'q' && key != ERR;) {
        erase();
        if (key == 'a') add_note();
        if (key == 'm') mark_note();
        if (key == KEY_DC) remove_note();
        if (key == KEY_F(2)) show_mark();
        if (key == KEY_UP && cursor > 0) cursor--;
        if (key == KEY_DOWN && cursor + 1 < count) cursor++;
        for (int row = 0; row < count; row++) mvprintw(row, 0, "%c %s", row == cursor ? '>' : ' ', notes[row]);
    }
    return endwin() == ERR;
}
