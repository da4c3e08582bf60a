const char *word(void) { return "first"; }
