/* A program that crashes with no sanitizer's help. */
#include <stdio.h>

static int *volatile nowhere;

static int follow(void) { return *nowhere; }

int main(void) { return getchar() == 'n' ? follow() : 0; }
