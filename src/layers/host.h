/* The `host` template: the host's system folders, read-only, with an /etc of our own making. */
#pragma once

#include "base/accounts.h"
#include "confine/view.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/*
 * Adds what is the same for every sandbox: programs, devices, and an /etc that knows the account.
 * /proc, /dev/pts and the writable folders are left to the caller.
 */
int host_template_add(struct view *view, const struct account *account, struct error *err);
/* Last, for a read-only root: PostgreSQL's socket gets a writable place, unless the view has one.
 */
void host_template_add_socket_folder(struct view *view);
/* Is this clean path one that the template shows as it is on the host? */
bool host_template_shows(const char *path);

/* What every template has, stored ones too. The list ends with NULL. */
extern const char *const common_devices[];
int common_devices_add(struct view *view, struct error *err);
void common_files_add(struct view *view);
