#include <stdio.h>

const char *word(void);

int main(void) { return puts(word()) < 0; }
