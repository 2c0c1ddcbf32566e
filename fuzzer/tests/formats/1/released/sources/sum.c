/* Prints the sum of the digits on standard input. With SEVEN defined as 14, it differs from its reference. */
#include <stdio.h>

int main(void) {
    int sum = 0;
    for (int letter; (letter = getchar()) != EOF;) {
        if (letter == '7') sum += SEVEN;
        else if (letter >= '0' && letter <= '9') sum += letter - '0';
    }
    printf("%d\n", sum);
    return 0;
}
