#pragma once

#include "base/error.h"

/* Writes hutch.1 and a page for each subcommand. `extras` is a file of sections to add to them. */
int pages_write(const char *folder, const char *extras, struct error *err);
/*
 * For the words after `hutch`, of which the last is being typed. Prints a candidate on each line,
 * with a tab and its meaning; or ":files" or ":commands", for the shell's own.
 */
void complete(char **words);
