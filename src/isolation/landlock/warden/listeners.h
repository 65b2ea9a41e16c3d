/* Which of the listening sockets on this host are the guests'. */
#pragma once

#include <sys/stat.h>

#include "base/span.h"

void listeners_add_tcp(ino_t socket_inode);
bool listeners_have_tcp(ino_t socket_inode);
void listeners_add_file(const struct stat *st);
bool listeners_have_file(const struct stat *st);
void listeners_add_abstract(struct span name);
bool listeners_have_abstract(struct span name);
