/* Text for a shell to read. */
#pragma once

/* The text as one word of a command, quoted only if it must be. On the heap. */
char *shell_word(const char *text);
