/* The AppArmor profile that lets this installation of hutch use user namespaces. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Adds the shipped profile, with this installation's paths and a name that is its alone. */
int apparmor_add_profile(struct buf *out, struct error *err);
/* The shell command that installs and loads that profile. On the heap. */
char *apparmor_install_command(void);
