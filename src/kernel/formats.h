/* The little of a kernel's and a module's file formats that hutch needs. No I/O. */
#pragma once

#include "base/span.h"

bool kernel_is_elf(struct span file);
/* The compressed ELF file within an x86 vmlinuz. */
bool kernel_find_payload(struct span vmlinuz, struct span *out);
/* Is it for x86-64, with the note that lets a VMM enter it directly? */
bool kernel_has_pvh_entry(struct span elf);
/* As `uname -r` gives it. */
bool kernel_find_release(struct span elf, struct span *out);

/* The value of a module's KEY=VALUE. `prefix` is "KEY=". */
bool module_find_info(struct span elf, const char *prefix, struct span *out);
/* The module's name, on the heap, if this is the path of one, compressed or not. Else NULL. */
char *module_name_of(struct span path);
